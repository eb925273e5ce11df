#include "ops/control/list_rows.h"

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// Sets the shape of the list's items, and returns the rows to clear. The first write clears all, since each row gets
// another length. A later write of another shape hands the call back. An export cannot do that, so it marks the list
// as mixed, which is an error only if the list is stacked.
Gap set_shape(const List& list, const Shape& shape, const Gap& gap, Lowering& lowering) {
  const Index had_shape = new_size(1, min(list.has_shape.value(), 1), lowering);
  const Shape own = item_shape_of(list);
  Index difference = 0;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (list.declared_shape && (*list.declared_shape)[axis] != -1) continue;
    const Index before = new_size(example(own[axis]), own[axis], lowering);
    if (lowering.is_standalone) {
      difference = difference + max(before - shape[axis], shape[axis] - before);
      // The shape stays, since an earlier result may have it.
      lowering.assumptions.sets().set(own[axis], had_shape * before + (1 - had_shape) * shape[axis]);
    } else {
      require_of_list(lowering.assumptions.assume_equal(had_shape * (before - shape[axis]), 0),
                      "has items of other shapes");
      lowering.assumptions.sets().set(own[axis], shape[axis]);
    }
  }
  lowering.assumptions.sets().set(*list.has_shape, max(*list.has_shape, 1 + min(had_shape, difference)));
  return {had_shape * gap.first, had_shape * gap.rows + (1 - had_shape) * list.items.dim(0)};
}

}  // namespace

void require_of_list(bool holds, const char* problem) {
  if (!holds) throw InvalidInput("a list {}", problem);
}

void support_if(bool holds, const char* problem) {
  if (!holds) throw Unsupported("a list {}", problem);
}

void require_within_limit(const Index& room, const char* problem, Lowering& lowering) {
  require_of_list(lowering.is_standalone || lowering.assumptions.assume_non_negative(room), problem);
}

bool takes(const Shape& rows, const Lowering& lowering) { return lowering.is_standalone || !ir::is_empty(rows); }

void make_it_grow(const List& list, Lowering& lowering) {
  support_if(list.origin != nullptr && lowering.lessons.growing_lists.insert(list.origin).second, "grows");
  throw LowerAgain();
}

void let_it_set_its_shape(const List& list, const Shape& item, Lowering& lowering) {
  Dims usual;
  for (const Index& size : item) usual.push_back(example(size));
  support_if(list.origin != nullptr && !list.is_stack && list.origin->op == "TensorListReserve" &&
                 lowering.lessons.lists_of_set_items.try_emplace(list.origin, usual).second,
             "has items of several shapes");
  throw LowerAgain();
}

Shape item_shape_of(const List& list) { return tail(list.items.shape(), list.form == List::Form::kRows ? 1 : 0); }

bool has_marks(const List& list) { return list.has_item.rank() > 0; }

Tensor with_marks(const Tensor& marks, const std::function<Expr(const Index&)>& place, const Index& count) {
  const Tensor rows = reshaped(marks, {marks.dim(0), 1});
  const auto put = [&](const Indices& i) {
    return ir::apply(Op::kPut, {place(i[2]), ir::boolean(true), rows({i[0], i[1]})});
  };
  return reshaped(ir::scatter(Op::kPut, {marks.dim(0), 1, count}, put), marks.shape());
}

List as_rows(List list, const Shape& item, Lowering& lowering) {
  if (list.form == List::Form::kRows) return list;
  if (!list.capacity && !list.room) make_it_grow(list, lowering);
  const Shape shape = inserted(item, 0, list.room ? *list.room : list.capacity.value());
  require_of_list(takes(shape, lowering), "has room for no element");
  // A loop may end long before its greatest number of iterations, and the rest of a stack is never touched.
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  if (const Index room = kMostBytes / size_of(list.type) - element_count(shape); !list.room) {
    if (list.is_stack && lowering.is_standalone && !lowering.assumptions.surely_non_negative(room))
      make_it_grow(list, lowering);
    require_within_limit(room, "would take over 1 GiB", lowering);
  }
  if (list.form == List::Form::kUniform) {
    list.items =
        ir::map(inserted(list.items.shape(), 0, shape[0]), [&](const Indices& i) { return list.items(tail(i, 1)); });
  } else {
    list.items = list.is_stack && !ir::is_empty(shape) ? lowering.new_variable(list.type, shape)
                                                       : filled(shape, ir::constant(list.type, 0));
  }
  list.form = List::Form::kRows;
  return list;
}

Index new_size(int64_t usual, const Index& value, Lowering& lowering) {
  Index symbol = lowering.assumptions.new_set_symbol(ir::Atom::Kind::kCount, usual);
  lowering.assumptions.sets().set(symbol, value);
  return symbol;
}

List with_items(const List& before, const Shape& shape, const Tensor& items,
                const std::function<Expr(const Index&)>& place, const Index& count, Lowering& lowering, Gap gap) {
  List list = as_rows(before, shape, lowering);
  if (list.has_shape) gap = set_shape(list, shape, gap, lowering);
  if (ir::is_empty(list.items.shape()) || count == 0) return list;
  if (has_marks(list)) list.has_item = with_marks(list.has_item, place, count);
  const Shape flat = {list.items.dim(0), element_count(item_shape_of(list))};
  const Tensor rows = reshaped(list.items, flat);
  const Tensor given = reshaped(items, {count, element_count(shape)});
  const bool may_be_mixed = list.has_shape && lowering.is_standalone;
  const Index zeros = gap.rows == 0 ? 0 : new_size(1, gap.rows, lowering);
  const auto put = [&](const Indices& i) {
    const Expr is_item = holds(i[2] - zeros);
    const Index k = count == 1 && zeros != 0 ? 0 : max(i[2] - zeros, 0);
    support_if(zeros == 0 || count.is_constant(), "of changing shape gets several items at once");
    const Expr value = may_be_mixed ? element_or(given, {k, i[1]}, ir::constant(list.type, 0)) : given({k, i[1]});
    return ir::apply(Op::kPut, {select(is_item, place(k), index_value(gap.first + i[2])), select(is_item, value, 0.0),
                                rows({i[0], i[1]})});
  };
  list.items = reshaped(ir::scatter(Op::kPut, {flat[0], flat[1], zeros + count}, put), list.items.shape());
  return list;
}

List widened(List list, const List& other, int first_inner, Lowering& lowering) {
  Assumptions& assumptions = lowering.assumptions;
  const bool is_as_long = list.capacity && other.capacity ? assumptions.are_equal(*list.capacity, *other.capacity)
                                                          : list.capacity == other.capacity;
  const bool is_declared_alike = list.declared_shape && other.declared_shape
                                     ? assumptions.are_equal_shapes(*list.declared_shape, *other.declared_shape)
                                     : list.declared_shape == other.declared_shape;
  support_if(list.type == other.type && list.is_stack == other.is_stack && list.only_push == other.only_push &&
                 list.room == other.room && list.has_shape == other.has_shape && is_as_long && is_declared_alike,
             "takes the place of one of another kind");
  list.is_dense &= other.is_dense;
  if (other.form == List::Form::kUnset) return list;
  const bool is_one_item =
      other.form == List::Form::kUniform && !assumptions.sets().changes_from(other.items, first_inner);
  if (!is_one_item || (list.form != List::Form::kUnset && list.items != other.items)) {
    const Shape item = item_shape_of(other);
    if (std::ranges::any_of(item, [&](const Index& size) { return assumptions.sets().occur_from(size, first_inner); }))
      let_it_set_its_shape(list, item, lowering);
    return as_rows(list, item, lowering);
  }
  list.form = List::Form::kUniform;
  list.items = other.items;
  return list;
}

}  // namespace xlalite::ops
