// How a list keeps its items as the rows of one tensor. The ops on lists are in list_values.cc.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

// These throw InvalidInput and Unsupported. The problem follows the words "a list".
void require_of_list(bool holds, const char* problem);
void support_if(bool holds, const char* problem);
// TensorFlow takes longer lists. Only the calls with such a one fall back, so it counts as their fault.
void require_within_limit(const Index& room, const char* problem, Lowering& lowering);
// With a fallback, an empty list is not worth a program.
bool takes(const Shape& rows, const Lowering& lowering);

// Each has the function lowered again, with the list in another form from its start. They throw Unsupported if it
// cannot have that form. The items of a stack are read again one by one, so it cannot set their shape.
[[noreturn]] void make_it_grow(const List& list, Lowering& lowering);
[[noreturn]] void let_it_set_its_shape(const List& list, const Shape& item, Lowering& lowering);
// A symbol that the program sets to the value.
Index new_size(int64_t usual, const Index& value, Lowering& lowering);

Shape item_shape_of(const List& list);
bool has_marks(const List& list);
Tensor with_marks(const Tensor& marks, const std::function<Expr(const Index&)>& place, const Index& count);
List as_rows(List list, const Shape& item, Lowering& lowering);

// Rows that a write first fills with zeros.
struct Gap {
  Index first = 0;
  Index rows = 0;
};

// The list with that many items of the shape, each at its place.
List with_items(const List& before, const Shape& shape, const Tensor& items,
                const std::function<Expr(const Index&)>& place, const Index& count, Lowering& lowering, Gap gap = {});

}  // namespace xlalite::ops
