#include "rewrite/magnitudes.h"

#include <cmath>
#include <utility>

#include "ir/rewrite.h"
#include "rewrite/loop_passes.h"
#include "rewrite/masked_softmax.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

double elements_of(const Tensor& tensor) { return schedule::bytes_of(tensor) / size_of(tensor.type()); }

Tensor as_scalar(const Expr& value) {
  return map({}, [&](const Indices&) { return value; });
}

}  // namespace

Magnitudes::Magnitudes(While& loop, Statements& before, int& next_variable, double most_elements)
    : loop_(loop),
      before_(before),
      next_variable_(next_variable),
      most_elements_(most_elements),
      assigned_(assigned_in(loop.body)) {}

Expr Magnitudes::bound_of(const Tensor& tensor) {
  constexpr double kSmallPart = 1.0 / 16;
  few_elements_ = kSmallPart * elements_of(tensor);
  const std::map<int, Scalar> known = state_.scalars;
  Expr bound = find(tensor);
  if (!bound) state_ = {known, {}};
  return bound;
}

Expr Magnitudes::find(const Tensor& tensor) {
  constexpr int kDeepest = 256;
  if (const auto known = state_.bounds.find(tensor.hash()); known != state_.bounds.end()) return known->second;
  if (depth_ == kDeepest || elements_of(tensor) > most_elements_ || !is_float(tensor.type()) ||
      tensor.type() == DType::kF64)
    return {};
  ++depth_;
  Expr bound;
  const bool is_small = elements_of(tensor) <= few_elements_;
  if (!is_small && tensor->kind == TensorKind::kInput && assigned_.contains(tensor->id)) {
    bound = find_for_variable(tensor);
  } else if (is_small || !tensor->is_computed()) {
    bound = largest_magnitude(tensor);  // That of a stored tensor moves in front of the loop.
  } else if (tensor->kind == TensorKind::kMap || (tensor->kind == TensorKind::kScatter && tensor->fold == Op::kPut)) {
    bound = find(tensor->body);
    if (bound) bound = as_scalar(bound)({});
  }
  --depth_;
  return state_.bounds[tensor.hash()] = bound;
}

Expr Magnitudes::find(const Expr& element) {
  const std::vector<Expr>& operands = element->operands;
  if (!is_float(element.type()) || element.type() == DType::kF64) return {};
  if (element.is_constant()) return abs(cast(DType::kF32, element));
  if (element->op == Op::kLoad) return find(element->source);
  if (element->op != Op::kCast && element->op != Op::kSelect && element->op != Op::kPut) return {};
  const Expr last = find(operands.back());
  if (!last) return {};
  if (element->op == Op::kCast) return cast(DType::kF32, cast(element.type(), last));
  const Expr other = find(operands[1]);
  return other ? max(last, other) : other;
}

Expr Magnitudes::find_for_variable(const Tensor& variable) {
  if (const auto known = state_.scalars.find(variable->id); known != state_.scalars.end())
    return known->second.bound({});
  Scalar& scalar = state_.scalars[variable->id] = {variable, input(next_variable_++, DType::kF32, {})};
  bool is_known = true;
  change_assigns(loop_.body, [&](Assign& assign) {
    const Tensor value = value_of(assign, variable);
    if (value && is_known) is_known = static_cast<bool>(scalar.updates.emplace_back(&assign, find(value)).second);
  });
  // A variable that no assignment has is the result of a host call.
  return is_known && !scalar.updates.empty() ? scalar.bound({}) : Expr();
}

void Magnitudes::add_to_loop() {
  const std::set<int> carried = assigned_in(before_);
  Assign entry;
  const auto add = [](Assign& assign, const Tensor& variable, const Expr& value) {
    assign.variables.push_back(variable);
    assign.graph.outputs.push_back(as_scalar(value));
  };
  for (const auto& [id, scalar] : std::exchange(state_, {}).scalars) {
    // The others get their value before they are read. Reading one here would keep it from sharing memory.
    add(entry, scalar.bound, carried.contains(id) ? largest_magnitude(scalar.variable) : constant(DType::kF32, NAN));
    for (const auto& [assign, bound] : scalar.updates) add(*assign, scalar.bound, bound);
  }
  if (!entry.variables.empty()) before_.push_back({std::move(entry)});
}

}  // namespace xlalite::rewrite
