// A TensorList whose items all have one shape, as tensors: its items, and its length. Also the ops on optionals.
#pragma once

#include "ops/core/context.h"

namespace xlalite::ops {

struct List {
  enum class Form : uint8_t {
    kUnset,    // No item has been written.
    kUniform,  // Each is `items`.
    kRows,     // `items` has a row for each place of the capacity. One that is not set is zeros.
  };

  DType type;
  std::optional<Shape> declared_shape;  // Of the items, with -1 for an open size.
  std::optional<Index> capacity;
  Tensor length;
  // Whether TensorFlow's list would know the shape of an item that is not set. A resumed list always does. It may have
  // its marks here instead, as runtime/loop_entry.h describes them.
  Tensor has_item;
  bool is_stack = false;    // It grows and shrinks at its end.
  bool is_dense = false;    // Every item is set.
  bool is_resumed = false;  // It came as rows, of which the last may be spare, so it can grow in any way.
  Form form = Form::kUnset;
  Tensor items = {};
  const graph::Node* origin = nullptr;
  // The rows of a list that grows: a symbol, which the program raises before a write. Rows past the length are
  // arbitrary.
  std::optional<Index> room = std::nullopt;
  // If its first write sets the symbols of its items' shape: a symbol that is 1 from then on.
  std::optional<Index> has_shape = std::nullopt;
  const graph::Node* only_push = nullptr;  // If the capacity is not TensorFlow's, but counts the runs of this op.
};

// What flows along an edge: a tensor, a list, an optional, the handle of a resource variable, or an opaque value.
struct Value {
  Tensor tensor = {};
  std::optional<List> list = std::nullopt;
  int resource = -1;  // The first input that is this variable, or the slot of an opaque value.
  bool is_optional = false;
  // For an optional, a case for each kind of content that it may have: a flag whether it does, with that content as
  // its fields. For a list of lists or optionals, a list for each tensor that an item consists of; the list itself then
  // has only the length, and `item` is a model of how those go together.
  std::vector<Value> fields = {};
  std::shared_ptr<const Value> item = nullptr;
  Tensor imaginary = {};                       // Of a complex tensor, whose real part is `tensor`.
  std::optional<Shape> opaque = std::nullopt;  // Its shape.
  const graph::Node* unmade = nullptr;         // An opaque constant. Most are an Assert's, which no program reads.
};
using Values = std::vector<Value>;

// Throws Unsupported where the list needs the runtime's form, and InvalidInput where TensorFlow might fail.
Values lower_list_op(const graph::Node& node, const Values& inputs, Lowering& lowering);

Value list_of_rows(const Tensor& rows, const Tensor& length, const Tensor& declared_shape, const Tensor& marks,
                   Lowering& lowering);

// `list` in a form that can hold `other` too. An item that reads a variable from `first_inner` on is not the same in
// all iterations or branches.
List widened(List list, const List& other, int first_inner, Lowering& lowering);

bool reads_variable_from(const Tensor& tensor, int first);

}  // namespace xlalite::ops
