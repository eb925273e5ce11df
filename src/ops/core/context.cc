#include "ops/core/context.h"

#include <unistd.h>

#include <algorithm>

#include "ir/overflow.h"
#include "ir/print.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ops {
namespace {

int64_t memory_bytes(bool runs_elsewhere) {
  constexpr int64_t kAboveAnyDevice = int64_t{1} << 40;
  static const int64_t kOfThisMachine = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return runs_elsewhere || kOfThisMachine <= 0 ? kAboveAnyDevice : kOfThisMachine;
}

// The other sizes of an empty tensor still bound loops, and TensorFlow multiplies them too.
Index points_in(Shape shape) {
  std::erase(shape, Index(0));
  return element_count(shape);
}

}  // namespace

const Tensor& OpContext::input(int place, int rank) const {
  require(input(place).rank() == rank, "input {} of shape {} must have rank {}", place, input(place).shape(), rank);
  return input(place);
}

const Tensor& OpContext::size_input(int place) const {
  // The bridge reads the same row to keep data that sets a size out of the cluster.
  ensure(rule_.sizes.contains(place, inputs_.size()) || rule_.constants.contains(place, inputs_.size()),
         "the row of {} does not list input {}", rule_.name, place);
  return input(place);
}

Indices OpContext::sizes(int place) { return lowering_.evaluator.integers(size_input(place)); }
Index OpContext::last_size(int place) { return lowering_.evaluator.last_integer(size_input(place)); }
Index OpContext::size_in(const Expr& scalar) {
  return lowering_.evaluator.integers(ir::map({}, [&](const Indices&) { return scalar; }))[0];
}
Literal OpContext::literal(int place) { return lowering_.evaluator.pinned(size_input(place)); }

Indices OpContext::places(int place) { return places(place, 0); }
Indices OpContext::place_terms(int place) {
  constexpr int kMostDepth = 6;
  return places(place, kMostDepth);
}

Indices OpContext::places(int place, int depth) {
  if (is_for_gpu()) return sizes(place);
  const Tensor& given = size_input(place);
  Indices values;
  for (int64_t at = 0; at < assumptions().pin(element_count(given.shape())); ++at)
    values.push_back(terms_of(given(ir::unflatten(at, given.shape())), depth));
  return values;
}

Index OpContext::terms_of(const Expr& number, int depth) {
  try {
    return lowering_.evaluator.integers(ir::map({}, [&](const Indices&) { return number; }),
                                        SizeEvaluator::Reach::kGuarded)[0];
  } catch (const Unsupported&) {
    if (depth == 0) return Index::of_value(number);
  }
  Expr value = number;
  while (value->op == Op::kLoad && value->source->kind == ir::TensorKind::kMap &&
         std::ranges::all_of(value->indices, &Index::is_constant))
    value = body_at(value->source, value->indices);
  if (value->op != Op::kAdd && value->op != Op::kSub && value->op != Op::kMul) return Index::of_value(value);
  const Index a = terms_of(value->operands[0], depth - 1);
  const Index b = terms_of(value->operands[1], depth - 1);
  if (value->op != Op::kMul) return value->op == Op::kAdd ? a + b : a - b;
  return a.reads_data() && b.reads_data() ? Index::of_value(value) : a * b;
}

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
  for (const Index& value : lowering_.evaluator.integers(size_input(place), SizeEvaluator::Reach::kPinned))
    values.push_back(assumptions().pin(value));
  return values;
}

int64_t OpContext::constant(int place) {
  const Dims values = constants(place);
  require(values.size() == 1, "input {} of shape {} must have one element", place, input(place).shape());
  return values[0];
}

Tensor OpContext::stored(const Tensor& tensor) { return lowering_.store(tensor); }

Index OpContext::count_in(const Expr& scalar, int64_t usual) { return lowering_.read_count(scalar, usual); }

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
  require(std::ranges::equal(a, b, [&](const Index& x, const Index& y) { return assume_equal(x, y); }),
          "{} must be equal, but are {} and {}", what, a, b);
}

Results OpContext::lower(const graph::Node& node, std::string_view name, std::vector<Tensor> inputs,
                         Lowering& lowering) {
  const OpRule* rule = rule_for(name);
  if (rule == nullptr || rule->lower == nullptr) throw Unsupported("{} is not supported", name);
  return OpContext(node, *rule, std::move(inputs), lowering).run(rule->lower);
}

Results OpContext::lower_complex(const graph::Node& node, std::vector<Tensor> parts, Lowering& lowering) {
  const std::optional<ComplexRule> rule = complex_rule_for(node.op);
  if (!rule) throw Unsupported("{} is not supported for complex numbers", node.op);
  const auto middle = parts.begin() + std::ssize(parts) / 2;
  OpContext op(node, *rule_for(node.op), {parts.begin(), middle}, lowering);
  op.imaginaries_.assign(middle, parts.end());
  return op.run(rule->lower);
}

Results OpContext::run(Results (*lower)(OpContext&)) {
  try {
    Results results = lower(*this);
    for (const Tensor& result : results) require_room_for(result);
    return results;
  } catch (const ir::Overflow& error) {
    pin_sizes();
    throw InvalidInput("{}", error.what());
  }
}

// TensorFlow stores every result. One that we would never store, or of which only the shape is used, must fail too.
void OpContext::require_room_for(const Tensor& result) {
  // Long sizes would multiply out to very many terms.
  const Index points = points_in(assumptions().shortened(result.shape()));
  const auto is_as_large = [&](const Tensor& input) { return ir::is_non_negative(points_in(input.shape()) - points); };
  // Most results are no larger than one of the first two inputs, and so need no guard.
  if (std::ranges::any_of(std::span(inputs_).first(std::min<size_t>(inputs_.size(), 2)), is_as_large)) return;
  require(assume_non_negative(memory_bytes(is_for_gpu() || is_standalone()) / size_of(result.type()) - points),
          "a result of the shape {} does not fit in memory", result.shape());
}

// No guard can say that a size overflows, so the failure is remembered for these very sizes.
void OpContext::pin_sizes() {
  for (int place = 0; const Tensor& tensor : inputs_) {
    for (const Index& dim : tensor.shape()) assumptions().pin(dim);
    const bool sets_sizes = rule_.sizes.contains(place, inputs_.size()) && is_integer(tensor.type());
    if (sets_sizes && example(element_count(tensor.shape())) <= ir::kMostSizeElements) constants(place);
    ++place;
  }
}

void OpContext::check_ordinary(const Shape& extents, const std::function<Expr(const Indices&)>& holds) {
  if (is_standalone()) return;
  if (lowering_.is_for_rare_values && node_.attributes.contains(kHostId)) throw KernelIsBetter();
  check("a number is not finite or out of range, and only TensorFlow's own kernel has a result for that", extents,
        holds);
}

void Lowering::check(std::string_view problem, const Shape& extents, const std::function<Expr(const Indices&)>& holds) {
  const Tensor all = ir::reduce(Op::kAnd, {}, extents, [&](const Indices&, const Indices& at) { return holds(at); });
  if (ir::is_empty(extents) || all->body.is_true() || evaluator.settled(all)({}).is_true()) return;
  checks.push_back(all);
  if (label->failure.empty()) label->failure = text("{} ({}): {}", node->name, node->op, problem);
  if (label->failure.find(problem) == std::string::npos) label->failure += text(", or {}", problem);
}

}  // namespace xlalite::ops
