#include "runtime/lists.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ir/expr.h"

namespace xlalite::runtime {
namespace {

using Values = std::span<Value>;
using PartialShape = std::optional<Dims>;
constexpr int64_t kOpen = -1;

void require(bool holds, const char* problem) {
  if (!holds) throw InvalidInput("a list {}", problem);
}

Dims integers_in(const Value& tensor) {
  require(is_integer(tensor.type) && tensor.dims.size() <= 1, "gets no vector of integers");
  Dims numbers(element_count(tensor.dims));
  for (int64_t at = 0; int64_t& number : numbers) number = tensor.argument().at(at++).as_int();
  return numbers;
}

int64_t integer_in(const Value& tensor) {
  require(tensor.type == DType::kI32 && tensor.dims.empty(), "gets no integer");
  return *reinterpret_cast<const int32_t*>(tensor.data);
}

PartialShape shape_in(const Value& tensor) {
  Dims sizes = integers_in(tensor);
  require(
      std::ranges::all_of(sizes, [&](int64_t size) { return size == kOpen || (size >= 0 && !tensor.dims.empty()); }),
      "gets no shape");
  return tensor.dims.empty() ? PartialShape() : std::move(sizes);
}

bool fit(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return x == y || x == kOpen || y == kOpen; });
}

void narrow(PartialShape& shape, std::span<const int64_t> other) {
  if (!shape) shape.emplace(other.begin(), other.end());
  require(fit(*shape, other), "has items of other shapes");
  std::ranges::transform(*shape, other, shape->begin(), [](int64_t x, int64_t y) { return std::max(x, y); });
}

bool is_whole(const PartialShape& shape) { return shape && std::ranges::count(*shape, kOpen) == 0; }

// From what the op is told and what the list knows; failing that, from `items`.
template <std::ranges::range Items>
Dims item_shape(const List& list, const Value& given, Items&& items) {
  PartialShape shape = shape_in(given);
  if (list.element_shape) narrow(shape, *list.element_shape);
  if (!is_whole(shape)) {
    for (const Value& item : std::forward<Items>(items)) {
      if (item.is_tensor()) narrow(shape, item.dims);
    }
  }
  require(is_whole(shape) && list.type != DType::kOpaque, "lacks an item, and does not know its shape");
  return shape.value();
}

const List& list_in(const Value& value) {
  require(value.list && value.list->form == List::Form::kList, "is none");
  return *value.list;
}

const List& list_in(const Value& value, const ListOp& op) {
  require(list_in(value).type == op.element_type, "holds another type");
  return *value.list;
}

// The first input as the first output, to be changed.
List& changed(Values in, Values out) {
  list_in(in[0]);
  if (in[0].list.use_count() > 1) in[0].list = std::make_shared<List>(*in[0].list);
  out[0] = in[0];
  return *out[0].list;
}

List& created(Values out, const ListOp& op, const Value& shape) {
  out[0] = {.list = std::make_shared<List>(List::Form::kList, op.element_type, shape_in(shape))};
  return *out[0].list;
}

void require_fit(const List& list, const Value& item) {
  require(item.is_set() && item.type == list.type && (!list.element_shape || fit(*list.element_shape, item.dims)),
          "cannot hold an item");
}

size_t checked_length(int64_t count) {
  constexpr int64_t kMostItems = 1 << 24;
  require(count >= 0 && count <= kMostItems, "has a negative length, or more than 2^24 items");
  return count;
}

void resize(List& list, int64_t count) { list.items.resize(checked_length(count)); }

Value stacked(const List& list, const Dims& places, const Value& given_shape) {
  std::vector<std::reference_wrapper<const Value>> items;
  for (const int64_t place : places) {
    require(place >= 0 && place < std::ssize(list.items), "has no such place");
    items.emplace_back(list.items[place]);
  }
  const Dims shape = item_shape(list, given_shape, items);
  Dims dims = shape;
  dims.insert(dims.begin(), std::ssize(places));
  Value result = Value::allocated(list.type, std::move(dims));
  const size_t bytes = element_count(shape) * size_of(list.type);
  for (char* to = result.data; const Value& item : items) {
    require(!item.is_set() || (item.type == list.type && std::ranges::equal(item.dims, shape)),
            "has items of other shapes");
    to = item.is_set() ? std::copy_n(item.data, bytes, to) : std::fill_n(to, bytes, 0);
  }
  return result;
}

void empty(const ListOp& op, Values in, Values out) { created(out, op, in[0]).most_items = integer_in(in[1]); }

void reserve(const ListOp& op, Values in, Values out) { resize(created(out, op, in[0]), integer_in(in[1])); }

void from_tensor(const ListOp& op, Values in, Values out) {
  List& list = created(out, op, in[1]);
  list.items = rows_of(in[0]);
  require(!list.element_shape || fit(*list.element_shape, in[0].dims.subspan(1)), "cannot hold an item");
}

void push_back(const ListOp& /*op*/, Values in, Values out) {
  List& list = changed(in, out);
  require_fit(list, in[1]);
  require(list.most_items < 0 || std::ssize(list.items) < list.most_items, "is full");
  list.items.push_back(std::move(in[1]));
}

void pop_back(const ListOp& op, Values in, Values out) {
  require(!list_in(in[0], op).items.empty(), "is empty");
  List& list = changed(in, out);
  out[1] = list.items.back().is_set() ? std::move(list.items.back())
                                      : Value::zeros(list.type, item_shape(list, in[1], std::span<Value>()));
  list.items.pop_back();
}

void get_item(const ListOp& op, Values in, Values out) {
  const List& list = list_in(in[0], op);
  const int64_t place = integer_in(in[1]);
  require(place >= 0 && place < std::ssize(list.items), "has no such place");
  out[0] =
      list.items[place].is_set() ? list.items[place] : Value::zeros(list.type, item_shape(list, in[2], list.items));
}

void set_item(const ListOp& op, Values in, Values out) {
  List& list = changed(in, out);
  const int64_t place = integer_in(in[1]);
  require_fit(list, in[2]);
  if (op.may_grow && place >= std::ssize(list.items)) {
    require(list.most_items == -1 || place < list.most_items, "is full");
    resize(list, place + 1);
  }
  require(place >= 0 && place < std::ssize(list.items), "has no such place");
  list.items[place] = std::move(in[2]);
}

void stack(const ListOp& op, Values in, Values out) {
  const List& list = list_in(in[0], op);
  require(op.expected_items == -1 || op.expected_items == std::ssize(list.items), "has another length");
  Dims places(list.items.size());
  std::iota(places.begin(), places.end(), 0);
  out[0] = stacked(list, places, in[1]);
}

void gather(const ListOp& op, Values in, Values out) {
  out[0] = stacked(list_in(in[0], op), integers_in(in[1]), in[2]);
}

void scatter_rows(List& list, const Value& tensor, const Value& indices) {
  std::vector<Value> rows = rows_of(tensor);
  const Dims places = integers_in(indices);
  require(!list.element_shape || fit(*list.element_shape, tensor.dims.subspan(1)), "cannot hold an item");
  require(indices.dims.size() == 1 && places.size() == rows.size() && tensor.type == list.type,
          "gets other rows than places");
  for (size_t at = 0; at < rows.size(); ++at) {
    require(places[at] >= 0, "has no such place");
    resize(list, std::max<int64_t>(std::ssize(list.items), places[at] + 1));
    list.items[places[at]] = std::move(rows[at]);
  }
}

// TensorFlow fills a gap here with empty floats, and not with unset items.
void scatter_into(const ListOp& /*op*/, Values in, Values out) {
  List& list = changed(in, out);
  const size_t before = list.items.size();
  scatter_rows(list, in[1], in[2]);
  const bool has_gap = !std::ranges::all_of(std::span(list.items).subspan(before), &Value::is_set);
  if (!has_gap && (list.most_items == -1 || std::ssize(list.items) <= list.most_items)) return;
  list.items.resize(before);
  require(/*holds=*/false, "would have a gap, or is full");
}

void scatter(const ListOp& op, Values in, Values out) {
  List& list = created(out, op, in[2]);
  const int64_t count = integer_in(in[3]);
  if (count != -1) resize(list, count);
  scatter_rows(list, in[0], in[1]);
  require(count == -1 || count == std::ssize(list.items), "has no such place");
}

void set_length(const ListOp& /*op*/, Values in, Values out) { resize(changed(in, out), integer_in(in[1])); }

void length(const ListOp& /*op*/, Values in, Values out) {
  out[0] = integers(DType::kI32, {}, {std::ssize(list_in(in[0]).items)});
}

void element_shape(const ListOp& op, Values in, Values out) {
  out[0] = element_shape_of(list_in(in[0]), op.results[0].type);
}

void optional_from(const ListOp& /*op*/, Values in, Values out) {
  out[0] = {.list = std::make_shared<List>(in.empty() ? List::Form::kEmptyOptional : List::Form::kOptional)};
  std::ranges::move(in, std::back_inserter(out[0].list->items));
}

void optional_value(const ListOp& op, Values in, Values out) {
  const List* optional = in[0].list.get();
  const auto fits = [](const Value& item, const ListOp::Result& wanted) {
    return item.type == wanted.type && !item.is_opaque() && (!wanted.shape || fit(item.dims, *wanted.shape));
  };
  if (optional == nullptr || optional->form != List::Form::kOptional ||
      !std::ranges::equal(optional->items, op.results, fits))
    throw InvalidInput("an optional has no such value");
  std::ranges::copy(optional->items, out.begin());
}

Value zeros_like(const Value& value) {
  require(!value.is_opaque(), "holds no numbers");
  if (!value.list) return value.is_set() ? Value::zeros(value.type, {value.dims.begin(), value.dims.end()}) : value;
  Value result{.list = std::make_shared<List>(*value.list)};
  for (Value& item : result.list->items) item = zeros_like(item);
  return result;
}

template <typename Number>
void add_elements(const Value& a, const Value& b, const Value& sum) {
  const auto* first = reinterpret_cast<const Number*>(a.data);
  std::transform(first, first + a.bytes() / sizeof(Number), reinterpret_cast<const Number*>(b.data),
                 reinterpret_cast<Number*>(sum.data), std::plus());
}

// What is not set counts as zero.
void add_to(Value& a, const Value& b) {
  if (!b.is_set()) return;
  if (!a.is_set()) {
    a = b;
    return;
  }
  require(a.type == b.type && std::ranges::equal(a.dims, b.dims), "is added to one of another shape");
  if (a.list) {
    require(
        a.list->form == b.list->form && a.list->type == b.list->type && a.list->items.size() == b.list->items.size(),
        "is added to one of another length");
    if (a.list.use_count() > 1) a.list = std::make_shared<List>(*a.list);
    if (b.list->element_shape) narrow(a.list->element_shape, *b.list->element_shape);
    for (size_t at = 0; Value & item : a.list->items) add_to(item, b.list->items[at++]);
    return;
  }
  Value sum = Value::allocated(a.type, Dims(a.dims.begin(), a.dims.end()));
  if (const DType part = part_type(a.type); part == DType::kF32 || part == DType::kF64) {
    (part == DType::kF32 ? add_elements<float> : add_elements<double>)(a, b, sum);
  } else {
    for (int64_t at = 0; at < element_count(a.dims); ++at) {
      const uint64_t bits = (ir::constant(a.argument().at(at)) + ir::constant(b.argument().at(at)))->constant.bits();
      std::memcpy(sum.data + at * size_of(a.type), &bits, size_of(a.type));
    }
  }
  a = std::move(sum);
}

bool holds_opaque_values(const Value& value) {
  return value.is_opaque() || (value.list && value.list->type == DType::kOpaque &&
                               std::ranges::any_of(value.list->items, holds_opaque_values));
}

void add(const ListOp& /*op*/, Values in, Values out) {
  require(std::ranges::none_of(in, holds_opaque_values), "holds no numbers");
  for (const Value& next : in.subspan(1)) add_to(in[0], next);
  out[0] = std::move(in[0]);
}

void zero(const ListOp& /*op*/, Values in, Values out) { out[0] = zeros_like(in[0]); }

struct Row {
  std::string_view name;
  void (*run)(const ListOp&, Values, Values);
  size_t least_inputs;
  std::optional<size_t> outputs = 1;
};

constexpr Row kRows[] = {
    {"AddN", add, 1},
    {"EmptyTensorList", empty, 2},
    {"OptionalFromValue", optional_from, 0},
    {"OptionalGetValue", optional_value, 1, std::nullopt},
    {"OptionalNone", optional_from, 0},
    {"TensorListElementShape", element_shape, 1},
    {"TensorListFromTensor", from_tensor, 2},
    {"TensorListGather", gather, 3},
    {"TensorListGetItem", get_item, 3},
    {"TensorListLength", length, 1},
    {"TensorListPopBack", pop_back, 2, 2},
    {"TensorListPushBack", push_back, 2},
    {"TensorListReserve", reserve, 2},
    {"TensorListResize", set_length, 2},
    {"TensorListScatterIntoExistingList", scatter_into, 3},
    {"TensorListScatterV2", scatter, 4},
    {"TensorListSetItem", set_item, 3},
    {"TensorListStack", stack, 2},
    {"ZerosLike", zero, 1},
};

}  // namespace

std::vector<Value> rows_of(const Value& tensor) {
  require(tensor.is_tensor() && !tensor.dims.empty(), "is made of a scalar");
  std::vector<Value> rows(checked_length(tensor.dims[0]),
                          tensor.viewed_as({tensor.dims.begin() + 1, tensor.dims.end()}));
  for (size_t offset = 0; Value & row : rows) row.data += std::exchange(offset, offset + row.bytes());
  return rows;
}

Value integers(DType type, Dims dims, const Dims& numbers) {
  Literal literal(type, std::move(dims));
  for (int64_t at = 0; const int64_t number : numbers) literal.set(at++, Scalar::from_int(type, number));
  return Value::of(literal);
}

Value element_shape_of(const List& list, DType type) {
  const PartialShape& shape = list.element_shape;
  return shape ? integers(type, {std::ssize(*shape)}, *shape) : integers(type, {}, {kOpen});
}

bool choose_function(ListOp& op, std::string_view name, size_t inputs) {
  const Row* row = std::ranges::find(kRows, name, &Row::name);
  ensure(row != std::end(kRows), "{} is no op on lists", name);
  op.run = row->run;
  return inputs >= row->least_inputs && op.results.size() == row->outputs.value_or(op.results.size());
}

}  // namespace xlalite::runtime
