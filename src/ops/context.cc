#include "ops/context.h"

#include <algorithm>

#include "ir/print.h"

namespace xlalite::ops {

const Tensor& OpContext::input(int place, int rank) const {
  require(input(place).rank() == rank, "input {} of shape {} must have rank {}", place, input(place).shape(), rank);
  return input(place);
}

const Tensor& OpContext::host_input(int place) const {
  // The bridge reads the same row to keep data that sets a size out of the cluster.
  ensure(rule_.sizes.contains(place, inputs_.size()) || rule_.constants.contains(place, inputs_.size()),
         "the row of {} does not list input {}", rule_.name, place);
  return input(place);
}

Indices OpContext::sizes(int place) { return lowering_.host.integers(host_input(place)); }
Index OpContext::last_size(int place) { return lowering_.host.last_integer(host_input(place)); }
Literal OpContext::literal(int place) { return lowering_.host.pinned(host_input(place)); }

Index OpContext::size(int place) {
  const Indices values = sizes(place);
  require(values.size() == 1, "input {} of shape {} must have one element", place, input(place).shape());
  return values[0];
}

Shape OpContext::shape(int place) {
  input(place, 1);
  Shape dims = sizes(place);
  for (Index& dim : dims) dim = dimension(dim);
  return dims;
}

Dims OpContext::constants(int place) {
  Dims values;
  for (const Index& value : sizes(place)) values.push_back(assumptions().pin(value));
  return values;
}

Index OpContext::dimension(const Index& size) {
  const std::optional<Index> dim = assumptions().dimension(size);
  if (!dim) throw InvalidInput("the size {} is negative", example(size));
  return *dim;
}

int OpContext::axis(int64_t number, int rank) const {
  require(number >= -rank && number < rank, "the axis {} is out of range for rank {}", number, rank);
  return static_cast<int>(number < 0 ? number + rank : number);
}

void OpContext::require_equal(const Shape& a, const Shape& b, std::string_view what) {
  require(std::ranges::equal(a, b, [&](const Index& x, const Index& y) { return are_equal(x, y); }),
          "{} must be equal, but are {} and {}", what, a, b);
}

Results OpContext::lower(const graph::Node& node, std::string_view name, std::vector<Tensor> inputs,
                         Lowering& lowering) {
  const OpRule* rule = rule_for(name);
  if (rule == nullptr) throw Unsupported("{} is not supported", name);
  OpContext op(node, *rule, std::move(inputs), lowering);
  return rule->lower(op);
}

void OpContext::check(const Shape& extents, const std::function<Expr(const Indices&)>& holds) {
  const Tensor all = ir::reduce(Op::kAnd, {}, extents, [&](const Indices&, const Indices& at) { return holds(at); });
  if (ir::is_empty(extents) || all->body.is_true() || lowering_.host.settled(all)({}).is_true()) return;
  lowering_.checks.push_back(all);
}

}  // namespace xlalite::ops
