// Keeps the items of a list as the rows of one tensor. The ops on lists are in list_values.cc.
#pragma once

#include "ops/control/list_values.h"

namespace xlalite::ops {

// Unless the condition holds, the first throws InvalidInput and the second Unsupported. Their message is "a list" and
// then the problem.
void require_of_list(bool holds, const char* problem);
void support_if(bool holds, const char* problem);
// Requires that `room` is not negative. A list above our limit is valid, but this reports it as bad input, so that only
// the calls with these sizes fall back. An export has no limit.
void require_within_limit(const Index& room, const char* problem, Lowering& lowering);
// Whether a program should handle a list with these rows. An empty one is left to the fallback, if there is one.
bool takes(const Shape& rows, const Lowering& lowering);

// These two start the lowering again, so that the list has another form from its creation on: one with a symbol for its
// rows, or one whose first write sets the shape of its items. They throw Unsupported if it cannot have that form. A
// stack cannot have the second, because its items are read back one by one.
[[noreturn]] void make_it_grow(const List& list, Lowering& lowering);
[[noreturn]] void let_it_set_its_shape(const List& list, const Shape& item, Lowering& lowering);
// Makes a symbol that the program sets to `value`. `usual` is its value for estimates.
Index new_size(int64_t usual, const Index& value, Lowering& lowering);

Shape item_shape_of(const List& list);
bool has_marks(const List& list);
// Marks `count` rows as written. The k-th is the row `place(k)`.
Tensor with_marks(const Tensor& marks, const std::function<Expr(const Index&)>& place, const Index& count);
// Gives the list in the form kRows, with items of that shape.
List as_rows(List list, const Shape& item, Lowering& lowering);

// The rows that a write fills with zeros before it stores its items.
struct Gap {
  Index first = 0;
  Index rows = 0;
};

// Writes `count` items of that shape into the list. The k-th goes to the row `place(k)`.
List with_items(const List& before, const Shape& shape, const Tensor& items,
                const std::function<Expr(const Index&)>& place, const Index& count, Lowering& lowering, Gap gap = {});

}  // namespace xlalite::ops
