// Optionals, and lists of lists or optionals, as trees whose leaves are tensors and plain lists.
#pragma once

#include <array>

#include "ops/control/list_values.h"

namespace xlalite::ops {

// The tensors of a value itself, without those of its fields. Any may be null.
using Parts = std::array<Tensor*, 3>;
Parts parts_of(Value& value);

// Each value, followed by its fields at any depth.
std::vector<Value*> nodes_of(std::span<Value> values);
std::vector<Tensor*> tensors_in(Value& value);

// Whether the tensors of one can stand in the other.
bool have_one_form(const Value& a, const Value& b);

// Makes an empty list of lists or optionals ready for such items.
void adopt_fields(Value& list, Value item);

// Gives an optional the cases, or an empty list of lists the fields, that `other` has, at any depth. Returns true if it
// has changed `value`. The variables from `first_inner` on are those of the loop or the branch that `other` comes from.
bool adopt_form(Value& value, const Value& other, int first_inner, Lowering& lowering);

}  // namespace xlalite::ops
