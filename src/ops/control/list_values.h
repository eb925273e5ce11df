// The values that flow along edges during a lowering, and the ops on lists and optionals. A TensorList whose items all
// have one shape becomes two tensors: its items and its length.
#pragma once

#include "ops/core/context.h"

namespace xlalite::ops {

struct List {
  enum class Form : uint8_t {
    kUnset,    // No item has been written.
    kUniform,  // Every item is the tensor `items`.
    kRows,     // `items` has a row for each place up to the capacity. A row that is not set holds zeros.
  };

  DType type;
  std::optional<Shape> declared_shape;  // Of the items, with -1 for an open size.
  std::optional<Index> capacity;
  Tensor length;
  // A scalar that tells whether TensorFlow's list would know the shape of an item that is not set. A resumed list
  // always would, so it may keep its marks here instead (runtime/loop_entry.h).
  Tensor has_item;
  bool is_stack = false;    // It grows and shrinks at its end.
  bool is_dense = false;    // Every item is set.
  bool is_resumed = false;  // It came from steps as rows, of which the last may be spare, so it can grow in any way.
  Form form = Form::kUnset;
  Tensor items = {};
  const graph::Node* origin = nullptr;  // The op that created it.
  // For a list that grows, the symbol for its number of rows. The program raises it before a write. Rows past the
  // length hold arbitrary values.
  std::optional<Index> room = std::nullopt;
  // For a list whose first write sets the shape of its items, a symbol that is 1 after that write. It is 2 once
  // the list is mixed, which means that it got items of two shapes. Its rows then hold arbitrary values.
  std::optional<Index> has_shape = std::nullopt;
  const graph::Node* only_push = nullptr;  // The one op that may push, if the capacity counts its runs (iterations.h).
};

// What flows along an edge: a tensor, a list, an optional, the handle of a resource variable, or an opaque value.
struct Value {
  Tensor tensor = {};
  std::optional<List> list = std::nullopt;
  int resource = -1;  // The first input that is this variable, or the slot of an opaque value.
  bool is_optional = false;
  // An optional has one field for each kind of content that it may have. The tensor of that field tells whether it has
  // that content, and the field's own fields are the content.
  //
  // A list of lists or optionals has one field for each tensor that an item consists of, and each field is a plain
  // list. The outer list then holds only the length, and `item` is a sample that shows how the tensors make up an item.
  std::vector<Value> fields = {};
  std::shared_ptr<const Value> item = nullptr;
  Tensor imaginary = {};                       // Of a complex tensor, whose real part is `tensor`.
  std::optional<Shape> opaque = std::nullopt;  // The shape of an opaque value.
  const graph::Node* unmade = nullptr;         // An opaque constant that no host call has made yet, as for an Assert.
};
using Values = std::vector<Value>;

// Lowers an op on lists or optionals. Throws Unsupported if only steps can hold such a list, and InvalidInput where
// TensorFlow might fail.
Values lower_list_op(const graph::Node& node, const Values& inputs, Lowering& lowering);

// Makes the list that a loop's program gets from steps (runtime/loop_entry.h).
Value list_of_rows(const Tensor& rows, const Tensor& length, const Tensor& declared_shape, const Tensor& marks,
                   Lowering& lowering);

// Gives `list` in a form that can hold `other` too, as a loop or a branch needs for the lists that meet in one
// variable. The variables from `first_inner` on belong to that loop or branch, so an item that reads one is not always
// the same.
List widened(List list, const List& other, int first_inner, Lowering& lowering);

// Whether the tensor depends on an input or a variable whose id is at least `first`.
bool reads_variable_from(const Tensor& tensor, int first);

}  // namespace xlalite::ops
