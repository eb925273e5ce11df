#include "ops/control/list_values.h"

#include "ops/control/list_rows.h"
#include "ops/control/nested_values.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

using Form = List::Form;
using PartialShape = std::optional<Shape>;

Tensor flag(bool value) { return filled({}, ir::boolean(value)); }
bool is_whole(const PartialShape& shape) { return shape && std::ranges::count(*shape, Index(-1)) == 0; }

class ListOp {
 public:
  ListOp(const graph::Node& node, const Values& inputs, Lowering& lowering)
      : node_(node), inputs_(inputs), lowering_(lowering) {}

  Values empty() {
    List list = created(0, 0, /*is_dense=*/true);
    list.is_stack = true;
    const Index most = size(1);
    list.capacity = lowering_.assumptions.dimension(lowering_.assumptions.choose(most, most, INT32_MAX));
    if (list.capacity == Index(INT32_MAX)) list.capacity.reset();
    return {{.list = list}};
  }

  Values reserve() { return {{.list = created(0, size(1), /*is_dense=*/false)}}; }

  Values from_tensor() {
    const Tensor& rows = tensor(0);
    require_of_list(rows.rank() > 0 && takes(rows.shape(), lowering_), "is made of a scalar or of nothing");
    List list = created(1, rows.dim(0), /*is_dense=*/true);
    narrowed(list.declared_shape, tail(rows.shape(), 1));
    list.form = Form::kRows;
    list.items = rows;
    if (list.room) {
      list.items = ir::map(with(rows.shape(), 0, *list.room),
                           [&](const Indices& i) { return element_or(rows, i, ir::constant(rows.type(), 0)); });
    }
    return {{.list = list}};
  }

  Values resumed() {
    const Tensor& rows = tensor(0);
    return {{.list = List{.type = rows.type(),
                          .declared_shape = shape_in(2),
                          .capacity = rows.dim(0),
                          .length = tensor(1),
                          .has_item = tensor(3).rank() == 0 ? flag(true) : tensor(3),
                          .is_dense = true,
                          .is_resumed = true,
                          .form = Form::kRows,
                          .items = rows}}};
  }

  Values push_back() {
    List list = this->list();
    support_if(list.is_stack || list.is_resumed, "grows, though it did not start empty");
    support_if(list.only_push == nullptr || list.only_push == &node_, "grows after the loop that bounds it");
    if (list.capacity) check(length_of(list) < index_value(*list.capacity));
    const Tensor length = scalar(list.length({}) + 1.0);
    if (list.room) raise_room(list, lowering_.evaluator.integers(length)[0]);
    if (list.type != DType::kOpaque) return {{.list = pushed(list, fitting_item(list, 1), length)}};

    Value result = inputs_[0];
    Value item = inputs_.at(1);
    support_if(item.is_optional || item.list, "holds what is neither a list nor an optional");
    const std::vector<Tensor*> parts = tensors_in(item);
    if (!result.item) adopt_fields(result, item);
    support_if(have_one_form(*result.item, item), "has items of several kinds");
    for (size_t at = 0; Value & field : result.fields) {
      List& own = field.list.value();
      own.length = list.length;
      own = pushed(own, fitting(own, *parts[at++]), length);
      own.length = scalar(ir::constant(DType::kI32, 0));
    }
    result.list.value().length = length;
    return {result};
  }

  Values pop_back() {
    List list = this->list();
    support_if((list.is_stack || list.is_resumed) && (list.form != Form::kUnset || inputs_[0].item),
               "shrinks, though nothing was pushed");
    check(length_of(list) > 0.0);
    require_rows(list, {});
    list.length = scalar(list.length({}) - 1.0);
    Value result = inputs_[0];
    result.list = list;
    if (!result.item) return {result, {item_at(list, length_of(list), item_shape_of(list))}};
    Value item = *result.item;
    for (size_t at = 0; Tensor * part : tensors_in(item)) {
      const List& field = result.fields[at++].list.value();
      *part = item_at(field, length_of(list), item_shape_of(field));
    }
    return {result, item};
  }

  Values get_item() {
    support_if(!list().has_shape, "has items of several shapes");
    const Shape shape = shape_of_items(list(), 2);
    require_rows(list(), {});
    return {{item_at(list(), checked_place(1, length_of(list())), shape)}};
  }

  Values set_item() {
    List list = this->list();
    const bool grows = node_.attribute<bool>("resize_if_index_out_of_bounds", false);
    if (grows && !list.is_resumed && !list.room) make_it_grow(list, lowering_);
    const Expr longest = ir::index_value(list.room ? INT32_MAX : list.capacity.value_or(0));
    const Expr place = checked_place(1, grows ? longest : length_of(list));
    const Tensor item = fitting_item(list, 2);
    Gap gap;
    if (grows && list.room) {
      const Index at = size(1);
      require_of_list(assume_non_negative(at), "gets a negative place");
      gap.first = lowering_.evaluator.integers(list.length)[0];
      gap.rows = max(at - gap.first, 0);
      raise_room(list, at + 1);
    }
    list = with_items(list, item.shape(), item, [&](const Index&) { return place; }, 1, lowering_, gap);
    if (grows) list.length = scalar(max(list.length({}), tensor(1)({}) + 1.0));
    if (!has_marks(list)) list.has_item = flag(true);
    return {{.list = list}};
  }

  Values stack() {
    const List& list = this->list();
    if (list.has_shape && lowering_.is_standalone)
      require_of_list(assume_non_negative(1 - new_size(1, *list.has_shape, lowering_)), "has items of other shapes");
    const auto expected = node_.attribute<int64_t>("num_elements", -1);
    if (expected >= 0) check(equal(length_of(list), ir::index_value(expected)));
    const std::optional<Index> count =
        lowering_.assumptions.dimension(expected >= 0 ? expected : lowering_.evaluator.integers(list.length)[0]);
    require_of_list(
        count && takes({*count}, lowering_) && (!list.capacity || assume_non_negative(*list.capacity - *count)),
        "is empty, or has another length");
    require_of_list(is_whole(narrowed(list.declared_shape, shape_in(1))) ||
                        assume_non_negative(lowering_.assumptions.has_elements({*count}) - 1),
                    "is empty, and has no shape");
    const Shape shape = shape_of_items(list, 1);
    if (list.form == Form::kRows && list.items.dim(0) == *count) return {{list.items}};
    return {
        {ir::map(inserted(shape, 0, *count), [&](const Indices& i) { return element_of(list, i[0], tail(i, 1)); })}};
  }

  Values gather() {
    const List& list = this->list();
    const Tensor& places = tensor(1);
    require_of_list(places.rank() == 1 && takes(places.shape(), lowering_), "gets no places");
    require_rows(list, places.shape());
    support_if(!list.has_shape, "has items of several shapes");
    support_if(list.is_dense || is_whole(narrowed(list.declared_shape, shape_in(2))),
               "may not know the shape of what it gathers");
    lowering_.check(kBadIndex, places.shape(),
                    [&](const Indices& k) { return (places(k) >= 0.0) & (places(k) < list.length({})); });
    return {{ir::map(inserted(shape_of_items(list, 2), 0, places.dim(0)),
                     [&](const Indices& i) { return element_of(list, place_in(list, places({i[0]})), tail(i, 1)); })}};
  }

  // Each place must be there already.
  Values scatter_into() { return {{.list = scattered(list(), 1, 2)}}; }
  Values scatter() {
    const Index count = size(3);
    support_if(lowering_.assumptions.is_non_negative(count), "is as long as its greatest place");
    return {{.list = scattered(created(2, count, /*is_dense=*/false), 0, 1)}};
  }

  Values optional_none() { return {{.is_optional = true}}; }  // NOLINT(*-to-static): the table takes members.
  Values optional_from() { return {{.is_optional = true, .fields = {{.tensor = flag(true), .fields = inputs_}}}}; }

  Values optional_value() {
    const auto fits = [](const Value& field, const graph::ValueType& wanted) {
      const auto may_be = [](const Index& size, int64_t given) {
        return given < 0 || !size.is_constant() || size == given;
      };
      return field.tensor ? wanted.type == field.tensor.type() &&
                                (!wanted.shape || std::ranges::equal(field.tensor.shape(), *wanted.shape, may_be))
                          : wanted.type == DType::kOpaque;
    };
    Values cases = inputs_.at(0).is_optional ? inputs_[0].fields : Values();
    std::erase_if(cases, [&](const Value& one) { return !std::ranges::equal(one.fields, node_.outputs, fits); });
    if (cases.size() != 1) throw Unsupported("an optional may have no such value, or one of several");
    for (size_t at = 0; const Value& field : cases[0].fields) {
      const std::optional<Dims>& wanted = node_.outputs[at++].shape;
      if (field.tensor && wanted) narrowed(Shape(wanted->begin(), wanted->end()), field.tensor.shape());
    }
    check(cases[0].tensor({}));
    return cases[0].fields;
  }

  Values length() { return {{list().length}}; }

  Values element_shape() {
    const PartialShape& shape = list().declared_shape;
    const DType type = node_.outputs.at(0).type;
    if (!shape || shape->empty()) return {{filled(shape ? Shape{0} : Shape(), ir::constant(type, -1))}};
    return {{ir::sizes(type, {std::ssize(*shape)}, *shape)}};
  }

  Values zeros_like() {
    List list = this->list();
    support_if(list.type != DType::kOpaque, "of lists is set to zero");
    if (list.items) list.items = filled(list.items.shape(), ir::constant(list.type, 0));
    return {{.list = list}};
  }

  Values add() {
    List sum = list();
    for (int place = 1; place < std::ssize(inputs_); ++place) {
      List next = list(place);
      require_of_list(next.type == sum.type, "is added to one of another type");
      support_if(!sum.is_stack && !next.is_stack && sum.type != DType::kBool && !sum.room && !next.room &&
                     !sum.has_shape && !next.has_shape,
                 "that grows is added to another");
      require_of_list(lowering_.assumptions.assume_equal(sum.capacity.value(), next.capacity.value()),
                      "is added to one of another length");
      if (sum.is_resumed || next.is_resumed) check(equal(sum.length({}), next.length({})));
      sum.declared_shape = narrowed(sum.declared_shape, next.declared_shape);
      sum.has_item = has_item_of_sum(sum, next);
      sum.is_dense |= next.is_dense;
      if (sum.form == Form::kUnset || (next.items && is_sparse(sum.items))) {
        std::swap(sum.form, next.form);
        std::swap(sum.items, next.items);
      }
      if (next.form == Form::kUnset) continue;
      narrowed(sum.items.shape(), next.items.shape());
      const Tensor before = sum.items;
      sum.items = is_sparse(next.items)
                      ? with_sparse_added(before, next.items)
                      : ir::map(before.shape(), [&](const Indices& i) { return before(i) + next.items(i); });
    }
    return {{.list = sum}};
  }

 private:
  const Tensor& tensor(int place) const {
    support_if(static_cast<bool>(inputs_.at(place).tensor), "holds lists");
    return inputs_[place].tensor;
  }

  const List& list(int place = 0) const {
    const std::optional<List>& list = inputs_.at(place).list;
    support_if(!inputs_[place].is_optional, "op is on an optional");
    const bool is_on_stack = node_.op.ends_with("Back") || node_.op.ends_with("Length") || node_.op.ends_with("Shape");
    support_if(!list || list->type != DType::kOpaque || is_on_stack, "of lists is used as no stack");
    require_of_list(list && node_.attribute<DType>("element_dtype", list->type) == list->type,
                    "is none, or holds another type");
    return list.value();
  }

  bool assume_non_negative(const Index& index) { return lowering_.assumptions.assume_non_negative(index); }
  // A read at a bad place fails its check, and must still stay inside the rows.
  void require_rows(const List& list, const Shape& reads) {
    const Assumptions& assumptions = lowering_.assumptions;
    if (list.capacity && !list.room && (reads.size() == 1 || list.capacity != Index(0)))
      require_of_list(assume_non_negative(assumptions.has_elements({*list.capacity}) - assumptions.has_elements(reads)),
                      "has no such item");
  }
  void raise_room(const List& list, const Index& rows) {
    lowering_.assumptions.sets().set(list.room.value(), max(*list.room, rows));
  }
  void check(const Expr& holds) {
    lowering_.check("a list has no such item, or no room for it", {}, [&](const Indices&) { return holds; });
  }
  Tensor scalar(const Expr& value) { return lowering_.evaluator.settled(filled({}, value)); }
  Tensor has_item_of_sum(const List& a, const List& b) {
    if (has_marks(a) || has_marks(b)) {
      const Tensor& marks = has_marks(a) ? a.has_item : b.has_item;
      return with_marks(marks, [&](const Index&) { return index_value(marks.dim(0) - 1); }, 1);
    }
    return a.has_item == flag(true) || b.has_item == flag(true) ? flag(true) : scalar(a.has_item({}) | b.has_item({}));
  }
  static Expr length_of(const List& list) { return cast(DType::kI64, list.length({})); }

  Index size(int place) {
    require_of_list(tensor(place).rank() == 0 && tensor(place).type() == DType::kI32, "gets no integer");
    return lowering_.evaluator.integers(tensor(place))[0];
  }

  PartialShape shape_in(int place) {
    const Tensor& given = tensor(place);
    require_of_list(given.rank() <= 1 && is_integer(given.type()), "gets no shape");
    Shape sizes = lowering_.evaluator.integers(given);
    for (Index& size : sizes) {
      const bool is_open = given.rank() == 0 ||
                           (lowering_.assumptions.specializes(size) && !lowering_.assumptions.is_non_negative(size));
      const std::optional<Index> known = is_open ? std::nullopt : lowering_.assumptions.dimension(size);
      require_of_list(known || lowering_.assumptions.assume_equal(size, -1), "gets no shape");
      size = known.value_or(-1);
    }
    return given.rank() == 0 ? PartialShape() : sizes;
  }

  PartialShape narrowed(PartialShape shape, const PartialShape& other) {
    if (!shape || !other) return shape ? shape : other;
    require_of_list(shape->size() == other->size(), "has items of other shapes");
    for (size_t axis = 0; const Index& size : *other) {
      Index& own = (*shape)[axis++];
      require_of_list(own == -1 || size == -1 || lowering_.assumptions.assume_equal(own, size),
                      "has items of other shapes");
      if (own == -1) own = size;
    }
    return shape;
  }

  List created(int shape_place, const Index& length, bool is_dense) {
    constexpr int64_t kMostItems = 1 << 24;
    const auto type = node_.attribute<DType>("element_dtype");
    support_if(type != DType::kOpaque || node_.op == "EmptyTensorList", "holds lists, and is no stack");
    const std::optional<Index> count = lowering_.assumptions.dimension(length);
    require_of_list(count.has_value(), "has a negative length");
    require_within_limit(kMostItems - count.value(), "has more than 2^24 items", lowering_);
    const PartialShape shape = shape_in(shape_place);
    List list{.type = type,
              .declared_shape = shape,
              .capacity = count,
              .length = ir::sizes(DType::kI32, {}, {count.value()}),
              .has_item = flag(is_dense || is_whole(shape)),
              .is_dense = is_dense,
              .origin = &node_};
    constexpr int64_t kUsualRoom = 64;
    if (lowering_.lessons.growing_lists.contains(&node_)) {
      list.room = new_size(kUsualRoom, max(*count, 1), lowering_);
      list.capacity.reset();
    }
    const auto lesson = lowering_.lessons.lists_of_set_items.find(&node_);
    if (lesson == lowering_.lessons.lists_of_set_items.end()) return list;
    list.has_shape = new_size(1, 0, lowering_);
    Shape item;
    for (const int64_t usual : lesson->second)
      item.push_back(shape && shape->at(item.size()) != -1 ? shape->at(item.size()) : new_size(usual, 0, lowering_));
    return as_rows(list, item, lowering_);
  }

  List pushed(List list, const Tensor& item, const Tensor& length) {
    if (list.form == Form::kUnset || (list.form == Form::kUniform && list.items == item)) {
      list.form = Form::kUniform;
      list.items = item;
    } else {
      list = with_item(list, length_of(list), item);
    }
    list.length = length;
    return list;
  }

  List scattered(const List& before, int rows_place, int places_place) {
    const Tensor& rows = tensor(rows_place);
    const Tensor& places = tensor(places_place);
    require_of_list(rows.rank() > 0 && places.rank() == 1 && places.type() == DType::kI32 &&
                        takes(rows.shape(), lowering_) &&
                        lowering_.assumptions.assume_equal(rows.dim(0), places.dim(0)),
                    "gets other rows than places");
    const Shape shape = tail(rows.shape(), 1);
    fitting(before, filled(shape, ir::constant(rows.type(), 0)));
    lowering_.check(kBadIndex, places.shape(),
                    [&](const Indices& k) { return (places(k) >= 0.0) & (places(k) < before.length({})); });
    List list = with_items(
        before, shape, rows, [&](const Index& k) { return cast(DType::kI64, places({k})); }, rows.dim(0), lowering_);
    if (!has_marks(list)) list.has_item = flag(true);
    return list;
  }

  Tensor fitting_item(const List& list, int place) { return fitting(list, tensor(place)); }
  Tensor fitting(const List& list, const Tensor& item) {
    require_of_list(item.type() == list.type, "cannot hold an item");
    narrowed(list.declared_shape, item.shape());
    if (is_whole(list.declared_shape) && !list.is_resumed && *list.declared_shape != item.shape() &&
        !std::ranges::all_of(item.shape(), [&](const Index& size) { return lowering_.assumptions.specializes(size); }))
      return ir::map(*list.declared_shape, item);
    if (!list.items) return item;
    const Shape own = item_shape_of(list);
    support_if(own.size() == item.shape().size(), "has items of several shapes");
    for (int axis = 0; axis < item.rank() && !list.has_shape; ++axis) {
      const bool is_declared = list.declared_shape && (*list.declared_shape)[axis] != -1;
      if (is_declared || lowering_.assumptions.surely_equal(own[axis], item.dim(axis))) continue;
      support_if(!lowering_.assumptions.specializes(own[axis] - item.dim(axis)), "has items of several shapes");
      let_it_set_its_shape(list, item.shape(), lowering_);
    }
    return item;
  }

  // For an op that reads, and is told the shape by its input `place`.
  Shape shape_of_items(const List& list, int place) {
    const PartialShape told = narrowed(list.declared_shape, shape_in(place));
    support_if(is_whole(told) || list.items, "is read before it knows the shape of its items");
    if (!is_whole(told) && !has_marks(list)) check(list.has_item({}));
    return list.items ? narrowed(item_shape_of(list), told).value() : told.value();
  }

  Expr checked_place(int place, const Expr& end) {
    require_of_list(tensor(place).rank() == 0 && tensor(place).type() == DType::kI32, "gets no integer");
    Expr number = cast(DType::kI64, tensor(place)({}));
    check((number >= 0.0) & (number < end));
    return number;
  }

  static Index place_in(const List& list, const Expr& place) {
    return list.form == Form::kRows && list.items.dim(0) != 0 ? clamped(place, list.items.dim(0)) : 0;
  }

  static Expr element_of(const List& list, const Index& row, const Indices& position) {
    if (list.form == Form::kUnset || ir::is_empty(list.items.shape())) return ir::constant(list.type, 0);
    return list.items(list.form == Form::kRows ? inserted(position, 0, row) : position);
  }

  static Tensor item_at(const List& list, const Expr& place, const Shape& shape) {
    if (list.form == Form::kUniform) return list.items;
    return ir::map(shape, [&](const Indices& i) { return element_of(list, place_in(list, place), i); });
  }

  List with_item(const List& before, const Expr& place, const Tensor& item) {
    return with_items(before, item.shape(), item, [&](const Index&) { return place; }, 1, lowering_);
  }

  const graph::Node& node_;
  const Values& inputs_;
  Lowering& lowering_;
};

struct ListRule {
  std::string_view name;
  Values (ListOp::*lower)();
};

constexpr ListRule kListRules[] = {
    {"AddN", &ListOp::add},
    {"EmptyTensorList", &ListOp::empty},
    {"OptionalFromValue", &ListOp::optional_from},
    {"OptionalGetValue", &ListOp::optional_value},
    {"OptionalNone", &ListOp::optional_none},
    {"TensorListElementShape", &ListOp::element_shape},
    {"TensorListFromTensor", &ListOp::from_tensor},
    {"TensorListGather", &ListOp::gather},
    {"TensorListGetItem", &ListOp::get_item},
    {"TensorListLength", &ListOp::length},
    {"TensorListPopBack", &ListOp::pop_back},
    {"TensorListPushBack", &ListOp::push_back},
    {"TensorListReserve", &ListOp::reserve},
    {"TensorListScatterIntoExistingList", &ListOp::scatter_into},
    {"TensorListScatterV2", &ListOp::scatter},
    {"TensorListSetItem", &ListOp::set_item},
    {"TensorListStack", &ListOp::stack},
    {"ZerosLike", &ListOp::zeros_like},
};

}  // namespace

Values lower_list_op(const graph::Node& node, const Values& inputs, Lowering& lowering) {
  const ListRule* rule = std::ranges::find(kListRules, node.op, &ListRule::name);
  if (rule == std::end(kListRules)) throw Unsupported("only the runtime does it");
  ListOp op(node, inputs, lowering);
  return (op.*rule->lower)();
}

Value list_of_rows(const Tensor& rows, const Tensor& length, const Tensor& declared_shape, const Tensor& marks,
                   Lowering& lowering) {
  return ListOp({}, {{rows}, {length}, {declared_shape}, {marks}}, lowering).resumed()[0];
}

bool reads_variable_from(const Tensor& tensor, int first) {
  return std::ranges::any_of(ir::tensors_in_order({{tensor}, {}}), [&](const Tensor& part) {
    return part->kind == ir::TensorKind::kInput && part->id >= first;
  });
}

}  // namespace xlalite::ops
