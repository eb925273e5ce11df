#include "ir/tensor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/rewrite.h"

namespace xlalite::ir {
namespace {

thread_local std::shared_ptr<const Label> current_label;

bool uses_symbols(const TensorNode& node) {
  bool found = false;
  for_each_symbol(node, [&](const Atom&) { found = true; });
  return found;
}

Tensor finish(TensorNode node) {
  node.hash = Hash::of(node.kind, node.type, node.shape, node.id, node.sizes, node.axes, node.fold, node.routine,
                       node.operands);
  if (node.literal) node.hash.add(*node.literal);
  if (node.body) {
    node.hash.add(node.body);
    HashSet seen;
    for (const Expr& read : loads_in(node.body)) {
      if (seen.insert(read->source.hash())) node.operands.push_back(read->source);
    }
  }
  for (const Tensor& operand : node.operands) node.varies = std::max(node.varies, operand->varies);
  if (node.varies != Varies::kWithCalls && uses_symbols(node)) node.varies = Varies::kWithCalls;
  node.hash.add(node.varies);
  if (node.is_computed()) node.label = current_label;
  for (const Tensor& operand : node.operands) node.label = node.label ? node.label : operand->label;
  return Tensor(std::move(node));
}

Tensor computed(Op fold, const Shape& shape, Indices axes, const Expr& body) {
  const bool reduces = axes.size() > shape.size();
  ensure(!reduces || identity_of(fold, body.type()), "{} cannot reduce {}", fold, body.type());
  return finish({.kind = reduces ? TensorKind::kReduce : TensorKind::kMap,
                 .type = body.type(),
                 .shape = shape,
                 .axes = std::move(axes),
                 .body = body,
                 .fold = reduces ? fold : Op::kAdd});
}

size_t count_divisions(const Index& index) {
  size_t count = 0;
  for_each_atom(index, [&](const Atom& atom) { count += atom.is_binary() ? 1 : 0; });
  return count;
}

Index row_major_offset(std::span<const Index> position, std::span<const Index> shape) {
  IndexSum offset;
  Index stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    stride.is_constant() ? offset.add(position[axis], stride.constant_term()) : offset.add(position[axis] * stride);
    if (axis > 0) stride = stride * shape[axis];
  }
  return std::move(offset).total();
}

// With a % b written as a - b * (a / b), the digits that `unflatten` took apart cancel.
Index without_remainders(const Index& index) {
  return map_atoms(index, [](const AtomPtr& atom) {
    if (atom->kind != Atom::Kind::kMod && atom->kind != Atom::Kind::kDiv) return Index(atom);
    constexpr size_t kLongestDividend = 512;  // Each remainder inside another doubles it.
    const Index dividend = without_remainders(atom->a);
    if (dividend.atom_count() > kLongestDividend) return Index(atom);
    const Index quotient = floor_div(dividend, atom->b);
    return atom->kind == Atom::Kind::kDiv ? quotient : dividend - atom->b * quotient;
  });
}

}  // namespace

const Shape& Tensor::shape() const { return (*this)->shape; }
Expr Tensor::operator()(const Indices& position) const { return load(*this, position, boolean(true)); }

Labelling::Labelling(std::shared_ptr<const Label> label) : outer_(std::exchange(current_label, std::move(label))) {}
Labelling::~Labelling() { current_label = std::move(outer_); }

Tensor input(int id, DType type, Shape shape) {
  return finish(
      {.kind = TensorKind::kInput, .type = type, .shape = std::move(shape), .id = id, .varies = Varies::kWithCalls});
}

Tensor weight(int id, DType type, Shape shape) {
  return finish(
      {.kind = TensorKind::kInput, .type = type, .shape = std::move(shape), .id = id, .varies = Varies::kWithWeights});
}

Tensor constant(Literal literal) {
  const auto shared = std::make_shared<const Literal>(std::move(literal));
  return finish({.kind = TensorKind::kConstant,
                 .type = shared->type(),
                 .shape = Shape(shared->dims().begin(), shared->dims().end()),
                 .literal = shared,
                 .is_splat = shared->is_splat()});
}

Tensor sizes(DType type, Shape shape, Indices values) {
  ensure(is_integer(type) && element_count(shape) == std::ssize(values), "{} sizes do not fill their {} tensor",
         values.size(), type);
  return finish({.kind = TensorKind::kSizes, .type = type, .shape = std::move(shape), .sizes = std::move(values)});
}

Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body) {
  const Indices axes = axes_of(shape);
  return computed(Op::kAdd, shape, axes, body(axes));
}

Tensor reduce(Op fold, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices&, const Indices&)>& body) {
  Indices axes = axes_of(shape);
  const Indices reduced = axes_of(extents, static_cast<int>(shape.size()));
  const Expr element = body(axes, reduced);
  axes.insert(axes.end(), reduced.begin(), reduced.end());
  return computed(fold, shape, std::move(axes), element);
}

Tensor with_body(const Tensor& tensor, const Expr& body) {
  if (body == tensor->body) return tensor;
  const Labelling labelling(tensor->label);
  if (tensor->kind == TensorKind::kScan)
    return scan(tensor->fold, tensor.shape(), [&](const Indices&) { return body; });
  if (tensor->kind == TensorKind::kScatter)
    return scatter(tensor->fold, extents_of(tensor->axes), [&](const Indices&) { return body; });
  return computed(tensor->fold, tensor.shape(), tensor->axes, body);
}

Tensor scan(Op fold, const Shape& shape, const std::function<Expr(const Indices&)>& body) {
  ensure(shape.size() == 3 && info(fold).arity == 2 && !is_comparison(fold), "no scan of rank {} with {}", shape.size(),
         fold);
  const Indices axes = axes_of(shape);
  const Expr element = body(axes);
  return finish(
      {.kind = TensorKind::kScan, .type = element.type(), .shape = shape, .axes = axes, .body = element, .fold = fold});
}

Tensor scatter(Op fold, const Shape& extents, const std::function<Expr(const Indices&)>& body) {
  const Indices axes = axes_of(extents);
  const Expr put = body(axes);
  ensure(axes.size() == 3 && put->op == Op::kPut && (put->operands[0]->axes & ~axis_bit(2)) == 0 &&
             (put->operands[1]->axes & axis_bit(0)) == 0 && (put->operands[2]->axes & axis_bit(2)) == 0 &&
             scattered(fold, put->operands[2], put->operands[1]).type() == put.type(),
         "a scatter has another form");
  const Shape shape = part(extents, 0, 2);
  if (is_empty(extents)) return map(shape, [&](const Indices&) { return put->operands[2]; });
  return finish(
      {.kind = TensorKind::kScatter, .type = put.type(), .shape = shape, .axes = axes, .body = put, .fold = fold});
}

Tensor call(Routine routine, const Shape& shape, std::vector<Tensor> operands) {
  const RoutineRow& row = row_of(routine);
  ensure(operands.size() == row.tensors + (row.sizes > 0 ? 1 : 0) && shape.size() == 2, "{} has the wrong operands",
         row.name);
  const DType first = operands[0].type();
  const auto has_that_type = [&](const Tensor& operand) { return operand.type() == first; };
  ensure(row.types.contains(first) && std::ranges::all_of(std::span(operands).first(row.tensors), has_that_type) &&
             (row.sizes == 0 || operands.back().type() == DType::kI64),
         "{} has the wrong types", row.name);
  const DType type = row.type_of_result(first);
  return finish(
      {.kind = TensorKind::kCall, .type = type, .shape = shape, .operands = std::move(operands), .routine = routine});
}

Indices axes_of(const Shape& extents, int first_id) {
  Indices axes;
  for (const Index& extent : extents) axes.push_back(Index::axis(first_id++, extent));
  return axes;
}

Shape extents_of(std::span<const Index> axes) {
  Shape extents;
  for (const Index& axis : axes) extents.push_back(axis.as_atom()->extent());
  return extents;
}

Index element_count(std::span<const Index> shape) {
  Index count = 1;
  for (const Index& dim : shape) count = count * dim;
  return count;
}

bool is_empty(const Shape& shape) { return std::ranges::find(shape, Index(0)) != shape.end(); }

Index flat_offset(std::span<const Index> position, std::span<const Index> shape) {
  Index offset = shape.size() == 1 ? position[0] : row_major_offset(position, shape);
  if (count_divisions(offset) == 0) return offset;
  const Index recombined = without_remainders(offset);
  return count_divisions(recombined) < count_divisions(offset) ? recombined : offset;
}

Indices unflatten(const Index& offset, std::span<const Index> shape) {
  Indices position(shape.size());
  if (element_count(shape) == 0) return position;
  Index rest = offset;
  for (size_t axis = shape.size(); axis-- > 1;) {
    position[axis] = floor_mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  if (!shape.empty() && shape[0] != 1) position[0] = rest;
  return position;
}

Indices reshape_position(const Indices& position, const Shape& from, const Shape& to) {
  // Runs of axes with equal products map to each other, which keeps divisions away from the other axes.
  Indices result;
  size_t from_begin = 0;
  const auto emit_run = [&](size_t from_end, size_t to_end) {
    const Index offset = flat_offset(std::span(position).subspan(from_begin, from_end - from_begin),
                                     std::span(from).subspan(from_begin, from_end - from_begin));
    const Indices run = unflatten(offset, std::span(to).subspan(result.size(), to_end - result.size()));
    result.insert(result.end(), run.begin(), run.end());
    from_begin = from_end;
  };
  for (size_t from_end = 1; from_end < from.size(); ++from_end) {
    const Index count = element_count(std::span(from).first(from_end));
    for (size_t to_end = result.size() + 1; to_end < to.size(); ++to_end) {
      if (element_count(std::span(to).first(to_end)) != count) continue;
      emit_run(from_end, to_end);
      break;
    }
  }
  emit_run(from.size(), to.size());
  return result;
}

void for_each_symbol(const TensorNode& node, const std::function<void(const Atom&)>& visit) {
  const auto search = [&](const Indices& indices) {
    for (const Index& index : indices)
      for_each_atom(index, [&](const Atom& atom) {
        if (atom.is_symbol()) visit(atom);
      });
  };
  search(node.shape);
  search(node.sizes);
  search(extents_of(node.axes));
  for (const Expr& part : node.body ? nodes_in(node.body) : std::vector<Expr>()) search(part->indices);
}

std::vector<Tensor> tensors_in_order(const Graph& graph) {
  std::vector<Tensor> order;
  HashSet seen;
  std::vector<std::pair<Tensor, size_t>> stack;
  const auto enter = [&](const Tensor& tensor) {
    if (seen.insert(tensor.hash())) stack.emplace_back(tensor, 0);
  };
  for (const auto* roots : {&graph.checks, &graph.outputs}) {
    for (const Tensor& root : *roots) {
      for (enter(root); !stack.empty();) {
        auto& [tensor, next] = stack.back();
        if (next < tensor->operands.size()) {
          enter(tensor->operands[next++]);
        } else {
          order.push_back(tensor);
          stack.pop_back();
        }
      }
    }
  }
  return order;
}

}  // namespace xlalite::ir
