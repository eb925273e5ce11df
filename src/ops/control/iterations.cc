#include "ops/control/iterations.h"

#include <set>

namespace xlalite::ops {
namespace {

using graph::Graph;
using graph::Node;

int64_t place_of_argument(const Node& node) { return node.op == "_Arg" ? node.attribute<int64_t>("index") : -1; }

class Counter {
 public:
  Counter(const Node& loop, const std::vector<bool>& changes, const Values& inputs, Lowering& lowering,
          bool may_read_inputs)
      : condition_(*loop.functions.at(0)),
        body_(*loop.functions.at(1)),
        changes_(changes),
        inputs_(inputs),
        lowering_(lowering),
        may_read_inputs_(may_read_inputs) {}

  // The node that gives a carried value for the next iteration, if its first input is that value.
  const Node* update_of(int64_t place) const {
    const Node& update = body_[body_[results_.at(place)].inputs.at(0).node];
    return !update.inputs.empty() && place_of_argument(body_[update.inputs[0].node]) == place ? &update : nullptr;
  }

  // One for each test that the condition joins with `and`.
  std::vector<std::optional<Index>> bounds() const {
    std::vector<std::optional<Index>> bounds;
    std::set<int> tests = {condition_[border_of(condition_, "_Retval").at(0)].inputs.at(0).node};
    while (!tests.empty()) {
      const Node& test = condition_[tests.extract(std::prev(tests.end())).value()];
      if (test.op == "LogicalAnd") {
        tests.insert({test.inputs.at(0).node, test.inputs.at(1).node});
      } else {
        bounds.push_back(test.op == "Less" ? bound_by(test) : std::nullopt);
      }
    }
    return bounds;
  }

  // Nothing unless each iteration adds 1 to the value.
  std::optional<Index> start_of(int64_t place) const {
    const Node* update = place < 0 ? nullptr : update_of(place);
    if (update == nullptr || update->op != "AddV2" || invariant(body_[update->inputs.at(1).node]) != Index(1))
      return std::nullopt;
    return number_in(inputs_[place].tensor);
  }

 private:
  std::optional<Index> bound_by(const Node& test) const {
    const std::optional<Index> start = start_of(place_of_argument(condition_[test.inputs.at(0).node]));
    const std::optional<Index> limit = start ? invariant(condition_[test.inputs.at(1).node]) : std::nullopt;
    return start && limit ? std::optional(*limit - *start) : std::nullopt;
  }

  std::optional<Index> invariant(const Node& node) const {
    if (node.op == "Const") return number_in(ir::constant(node.attribute<Literal>("value")));
    const int64_t place = place_of_argument(node);
    return place < 0 || changes_[place] ? std::nullopt : number_in(inputs_[place].tensor);
  }

  std::optional<Index> number_in(const Tensor& tensor) const {
    if (!tensor || tensor.rank() != 0 || !kSizeTypes.contains(tensor.type())) return std::nullopt;
    if (!may_read_inputs_ && reads_variable_from(tensor, 0)) return std::nullopt;
    try {
      return lowering_.evaluator.integers(tensor, SizeEvaluator::Reach::kGuarded)[0];
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  }

  const Graph& condition_;
  const Graph& body_;
  std::vector<int> results_ = border_of(body_, "_Retval");
  const std::vector<bool>& changes_;
  const Values& inputs_;
  Lowering& lowering_;
  bool may_read_inputs_;  // That makes a guard of their values.
};

}  // namespace

void bound_lists_of(const Node& loop, const std::vector<bool>& changes, Values& inputs, Lowering& lowering) {
  const Counter counter(loop, changes, inputs, lowering, /*may_read_inputs=*/true);
  std::optional<Index> most;
  for (int64_t place = 0; place < std::ssize(inputs); ++place) {
    std::optional<List>& list = inputs[place].list;
    if (!list || list->capacity || list->room || list->form != List::Form::kUnset || inputs[place].item) continue;
    if (const Node* update = counter.update_of(place); update == nullptr || update->op != "TensorListPushBack")
      continue;
    for (const std::optional<Index>& bound : most ? std::vector<std::optional<Index>>() : counter.bounds())
      most = most ? most : bound;
    if (!most) return;
    list->capacity = max(*most, 1);
    list->only_push = counter.update_of(place);
  }
}

std::optional<Iterations> iterations_of(const Node& loop, const std::vector<bool>& changes, const Values& inputs,
                                        Lowering& lowering) {
  const Counter counter(loop, changes, inputs, lowering, /*may_read_inputs=*/false);
  std::optional<Index> least;
  for (const std::optional<Index>& bound : counter.bounds()) {
    if (!bound) return std::nullopt;
    least = least ? min(*least, *bound) : *bound;
  }
  Iterations iterations{max(least.value(), 0), {}};
  for (int64_t place = 0; place < std::ssize(inputs); ++place) {
    if (counter.start_of(place) == Index(0)) iterations.counters.push_back(place);
  }
  return iterations;
}

}  // namespace xlalite::ops
