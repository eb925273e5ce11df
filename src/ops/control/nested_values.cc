#include "ops/control/nested_values.h"

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The two branches of a condition pass different values to its gradient in one optional.
std::string kind_of(Value one_case) {
  const auto describe = [](const Tensor* part) { return text("{}{}", part->type(), part->shape()); };
  return join(tensors_in(one_case), " ", describe);
}

bool adopt_cases(Values& cases, const Values& others, int first_inner, Lowering& lowering) {
  const size_t before = cases.size();
  for (Value other : others) {
    const auto place = std::ranges::lower_bound(cases, kind_of(other), {}, kind_of);
    if (place != cases.end() && kind_of(*place) == kind_of(other)) {
      if (!have_one_form(*place, other)) throw Unsupported("a value changes its kind");
      continue;
    }
    // Nothing reads its content. What is known outside stays, so that a size is still one, and no weight is copied.
    for (Tensor* part : tensors_in(other)) {
      if (reads_variable_from(*part, ir::viewed_by(*part)->is_computed() ? 0 : first_inner))
        *part = lowering.new_variable(part->type(), part->shape());
    }
    other.tensor = filled({}, ir::boolean(false));
    cases.insert(place, std::move(other));
  }
  return cases.size() > before;
}

}  // namespace

Parts parts_of(Value& value) {
  if (value.list) return {value.list->items ? &value.list->items : nullptr, &value.list->length, &value.list->has_item};
  return {value.tensor ? &value.tensor : nullptr, value.imaginary ? &value.imaginary : nullptr};
}

std::vector<Value*> nodes_of(std::span<Value> values) {
  std::vector<Value*> nodes;
  for (Value& value : values) {
    nodes.push_back(&value);
    std::ranges::copy(nodes_of(value.fields), std::back_inserter(nodes));
  }
  return nodes;
}

std::vector<Tensor*> tensors_in(Value& value) {
  std::vector<Tensor*> tensors;
  for (Value* node : nodes_of({&value, 1}))
    std::ranges::copy_if(parts_of(*node), std::back_inserter(tensors), std::identity());
  return tensors;
}

bool have_one_form(const Value& a, const Value& b) {
  const auto form_of = [](const List& list) {
    return std::tie(list.type, list.declared_shape, list.capacity, list.is_stack, list.is_dense, list.form,
                    list.only_push, list.room, list.has_shape);
  };
  return a.is_optional == b.is_optional && a.resource == b.resource &&
         (a.list && b.list ? form_of(*a.list) == form_of(*b.list) : !a.list && !b.list) &&
         (a.item && b.item ? have_one_form(*a.item, *b.item) : a.item == b.item) &&
         std::ranges::equal(a.fields, b.fields, have_one_form);
}

void adopt_fields(Value& list, Value item) {
  for (const Tensor* part : tensors_in(item)) {
    List field = list.list.value();
    field.type = part->type();
    field.declared_shape.reset();
    field.length = filled({}, ir::constant(DType::kI32, 0));
    list.fields.push_back({.list = std::move(field)});
  }
  list.item = std::make_shared<const Value>(std::move(item));
}

bool adopt_form(Value& value, const Value& other, int first_inner, Lowering& lowering) {
  if (value.list && !value.item && other.item) {
    adopt_fields(value, *other.item);
    return true;
  }
  if (value.is_optional && other.is_optional) return adopt_cases(value.fields, other.fields, first_inner, lowering);
  const bool items_differ = value.item && other.item && !have_one_form(*value.item, *other.item);
  if (items_differ || (!other.fields.empty() && value.fields.size() != other.fields.size()))
    throw Unsupported("a value changes its kind");
  bool has_changed = false;
  for (size_t at = 0; const Value& field : other.fields)
    has_changed |= adopt_form(value.fields[at++], field, first_inner, lowering);
  return has_changed;
}

}  // namespace xlalite::ops
