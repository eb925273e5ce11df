#include "ops/core/iterations.h"

#include <set>

namespace xlalite::ops {
namespace {

using graph::Graph;
using graph::Node;

int64_t place_of_argument(const Node& node) { return node.op == "_Arg" ? node.attribute<int64_t>("index") : -1; }

class Counter {
 public:
  Counter(const Node& loop, const std::vector<bool>& changes, const Values& inputs, Lowering& lowering)
      : condition_(*loop.functions.at(0)),
        body_(*loop.functions.at(1)),
        changes_(changes),
        inputs_(inputs),
        lowering_(lowering) {}

  // The node that gives a carried value for the next iteration, if its first input is that value.
  const Node* update_of(int64_t place) const {
    const Node& update = body_[body_[results_.at(place)].inputs.at(0).node];
    return !update.inputs.empty() && place_of_argument(body_[update.inputs[0].node]) == place ? &update : nullptr;
  }

  std::optional<Index> most_iterations() const {
    std::set<int> tests = {condition_[border_of(condition_, "_Retval").at(0)].inputs.at(0).node};
    while (!tests.empty()) {
      const Node& test = condition_[tests.extract(std::prev(tests.end())).value()];
      if (test.op == "LogicalAnd") tests.insert({test.inputs.at(0).node, test.inputs.at(1).node});
      if (std::optional<Index> most = test.op == "Less" ? bound_by(test) : std::nullopt) return most;
    }
    return std::nullopt;
  }

 private:
  // For `counter < limit`, where each iteration adds 1 to the counter.
  std::optional<Index> bound_by(const Node& test) const {
    const int64_t place = place_of_argument(condition_[test.inputs.at(0).node]);
    const Node* update = place < 0 ? nullptr : update_of(place);
    if (update == nullptr || update->op != "AddV2" || invariant(body_[update->inputs.at(1).node]) != Index(1))
      return std::nullopt;
    const std::optional<Index> start = number_in(inputs_[place].tensor);
    const std::optional<Index> limit = invariant(condition_[test.inputs.at(1).node]);
    return start && limit ? std::optional(*limit - *start) : std::nullopt;
  }

  std::optional<Index> invariant(const Node& node) const {
    if (node.op == "Const") return number_in(ir::constant(node.attribute<Literal>("value")));
    const int64_t place = place_of_argument(node);
    return place < 0 || changes_[place] ? std::nullopt : number_in(inputs_[place].tensor);
  }

  std::optional<Index> number_in(const Tensor& tensor) const {
    if (!tensor || tensor.rank() != 0 || !kSizeTypes.contains(tensor.type())) return std::nullopt;
    try {
      return lowering_.host.integers(tensor)[0];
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
};

}  // namespace

void bound_lists_of(const Node& loop, const std::vector<bool>& changes, Values& inputs, Lowering& lowering) {
  const Counter counter(loop, changes, inputs, lowering);
  std::optional<Index> most;
  for (int64_t place = 0; place < std::ssize(inputs); ++place) {
    std::optional<List>& list = inputs[place].list;
    if (!list || list->capacity || list->form != List::Form::kUnset) continue;
    if (const Node* update = counter.update_of(place); update == nullptr || update->op != "TensorListPushBack")
      continue;
    if (!most) most = counter.most_iterations();
    if (!most) return;
    list->capacity = max(*most, 1);
    list->only_push = counter.update_of(place);
  }
}

}  // namespace xlalite::ops
