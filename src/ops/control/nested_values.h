// Treats optionals, and lists of lists or optionals, as trees whose leaves are tensors and plain lists. Loops and
// branches can then carry each leaf in a variable.
#pragma once

#include <array>

#include "ops/control/list_values.h"

namespace xlalite::ops {

// The tensors of the value itself, without those of its fields. Any of them may be null.
using Parts = std::array<Tensor*, 3>;
Parts parts_of(Value& value);

// Lists each value, followed by its fields at any depth.
std::vector<Value*> nodes_of(std::span<Value> values);
std::vector<Tensor*> tensors_in(Value& value);

// Whether the two have the same tree, so that the tensors of one can replace those of the other.
bool have_one_form(const Value& a, const Value& b);

// Gives an empty list the fields that it needs to hold items like `item`, which is a list or an optional.
void adopt_fields(Value& list, Value item);

// Adds to `value` the fields that only `other` has, at any depth, and returns whether it added any. The variables from
// `first_inner` on belong to the loop or the branch that `other` comes from.
bool adopt_form(Value& value, const Value& other, int first_inner, Lowering& lowering);

}  // namespace xlalite::ops
