#include "ops/core/lower.h"

#include <algorithm>

#include "base/denormals.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

constexpr int kMostRank = 16;

Tensor argument(const graph::Node& node, Assumptions& assumptions, const Layout& layout, bool may_be_kept) {
  const auto id = static_cast<int>(node.attribute<int64_t>("index"));
  const graph::ValueType& value = node.outputs.at(0);
  const Shape shape = assumptions.input_shape(id, value.shape);
  const DType type = assumptions.input_type(id);
  const Axes order = layout(type, static_cast<int>(shape.size()));
  Shape stored;
  Axes back(order.size());
  for (const int axis : order) {
    back[axis] = static_cast<int>(stored.size());
    stored.push_back(shape[axis]);
  }
  return transposed(
      (node.attribute<bool>("is_weight", false) && may_be_kept ? ir::weight : ir::input)(id, type, stored), back);
}

Tensor with_short_sizes(const Tensor& tensor, Assumptions& assumptions) {
  const Shape shape = assumptions.shortened(tensor.shape());
  return shape == tensor.shape() ? tensor : ir::map(shape, tensor);
}

// Nodes are lowered in an order that the graph allows, so each sees a variable as the writes before it have left it.
class Lowerer {
 public:
  Lowerer(const graph::Graph& function, Assumptions& assumptions, const LowerOptions& options)
      : function_(function),
        options_(options),
        lowering_{assumptions, options.is_for_gpu},
        values_(function.size()),
        arguments_(border_of(function, "_Arg")) {
    std::set<int> shared;
    for (int input = 0; input < std::ssize(arguments_); ++input) shared.insert(assumptions.input_same_as(input));
    for (int input = 0; const int id : arguments_)
      values_[id] =
          argument(function[id], assumptions, options.layout, !shared.contains(input++) && !options.is_for_gpu);
  }

  Lowered run() {
    for (int id = 0; id < function_.size(); ++id) {
      const graph::Node& node = function_[id];
      try {
        if (node.op != "_Retval" && node.op != "_Arg") values_[id] = lower_node(node);
      } catch (const InvalidInput& error) {
        throw InvalidInput("{} ({}): {}", node.name, node.op, error.what());
      } catch (const Error& error) {
        throw Unsupported("{} ({}): {}", node.name, node.op, error.what());
      }
    }
    Lowered lowered{{{}, std::move(lowering_.checks)}, {}, {written_.begin(), written_.end()}};
    const auto add_output = [&](const Tensor& tensor) {
      lowered.output_shapes.push_back(tensor.shape());
      lowered.graph.outputs.push_back(transposed(tensor, options_.layout(tensor.type(), tensor.rank())));
    };
    for (const int id : border_of(function_, "_Retval")) add_output(value_at(function_[id].inputs.at(0)));
    for (const int input : written_) add_output(values_[arguments_[input]][0]);
    return lowered;
  }

 private:
  int variable_at(graph::Port handle) const {
    const auto input = static_cast<int>(function_[handle.node].attribute<int64_t>("index"));
    const int earlier = lowering_.assumptions.input_same_as(input);
    return earlier < 0 ? input : earlier;
  }

  Tensor& value_at(graph::Port port) {
    if (function_[port].kind == graph::ValueType::Kind::kHandle) return values_[arguments_[variable_at(port)]][0];
    return values_[port.node].at(port.index);
  }

  // The lowering of an op that writes gives the new values of its variables, which are its first inputs.
  Results lower_node(const graph::Node& node) {
    std::vector<Tensor> inputs;
    for (const graph::Port input : node.inputs) inputs.push_back(value_at(input));
    Results results = OpContext::lower(node, node.op, std::move(inputs), lowering_);
    for (Tensor& result : results) {
      if (result.rank() > kMostRank) throw Unsupported("a tensor has more than {} axes", kMostRank);
      result = with_short_sizes(result, lowering_.assumptions);
      if (options_.fold_constants) result = lowering_.host.settled(result);
    }
    if (!rule_for(node.op)->writes) {
      ensure(std::ranges::equal(results, node.outputs, {}, &Tensor::type, &graph::ValueType::type),
             "wrong output types");
      return results;
    }
    std::set<int> variables;
    for (size_t place = 0; place < results.size(); ++place) {
      if (!variables.insert(variable_at(node.inputs.at(place))).second) throw InvalidInput("it has one variable twice");
      value_at(node.inputs[place]) = results[place];
    }
    written_.merge(variables);
    return {};
  }

  const graph::Graph& function_;
  const LowerOptions& options_;
  Lowering lowering_;
  std::vector<Results> values_;
  std::vector<int> arguments_;
  std::set<int> written_;
};

}  // namespace

std::vector<int> row_major(DType /*type*/, int rank) { return all_axes(rank); }

Lowered lower(const graph::Graph& function, Assumptions& assumptions, const LowerOptions& options) {
  const FlushDenormals flush;  // Constants fold as they would at run time.
  constexpr int kMostRounds = 3;
  // A round that finds two symbols equal is right as it is, but the next one fuses better.
  for (int round = 1;; ++round) {
    Lowered lowered = Lowerer(function, assumptions, options).run();
    if (round == kMostRounds || !assumptions.restart()) return lowered;
  }
}

}  // namespace xlalite::ops
