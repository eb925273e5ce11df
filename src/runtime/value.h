// What flows between the programs of a cluster: tensors, lists, handles of variables, and opaque values.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "ir/guards.h"
#include "runtime/gpu/device.h"
#include "runtime/weight_cache.h"

namespace xlalite::runtime {

// What keeps a tensor's elements and sizes alive. If its owner has no block and no tensor, the elements are those of
// an input, and last for the call.
struct Storage {
  Storage& owner() { return base ? *base : *this; }

  Dims dims = {};
  Memory memory = nullptr;
  size_t bytes = 0;                         // Those of the block that are in use.
  std::shared_ptr<Storage> base = nullptr;  // Of a view. It is no view itself.
  Hold tensor = nullptr;                    // TensorFlow's tensor that has the elements.
  bool is_constant = false;                 // All calls share it.
};

struct List;
struct Variable;

// With no member set, it is a place in a list that nothing has written.
struct Value {
  // Throws std::bad_alloc.
  static Value allocated(DType type, Dims dims, const Gpu* device = nullptr);
  static Value zeros(DType type, Dims dims);
  static Value of(const Literal& literal);
  Value copied() const;

  bool is_tensor() const { return type != DType::kOpaque; }
  // One that only TensorFlow can read, such as a string or the handle of a table. Its storage has the tensor.
  bool is_opaque() const { return !is_tensor() && storage != nullptr; }
  bool is_set() const { return is_tensor() || list != nullptr || storage != nullptr; }
  size_t bytes() const { return static_cast<size_t>(element_count(dims)) * size_of(type); }
  // `input`, unless that is a variable which has been let go since.
  int live_input() const { return storage && storage->owner().tensor ? -1 : input; }
  ir::Argument argument() const { return {type, dims, is_on_gpu ? nullptr : data}; }
  // The same elements, or the first of them, in another shape.
  Value viewed_as(Dims other) const;

  DType type = DType::kOpaque;
  int input = -1;  // The caller's input, if this has all elements of one.
  std::span<const int64_t> dims = {};
  char* data = nullptr;
  std::shared_ptr<Storage> storage = nullptr;  // Inputs need none, unless they are variables.
  std::shared_ptr<List> list = nullptr;
  Variable* variable = nullptr;
  bool is_on_gpu = false;
};

// A TensorList, or an optional. It is changed in place only while one value refers to it.
struct List {
  enum class Form : uint8_t { kList, kOptional, kEmptyOptional };

  Form form = Form::kList;
  DType type = DType::kOpaque;                       // Opaque for a list of lists.
  std::optional<Dims> element_shape = std::nullopt;  // With -1 for open sizes.
  int64_t most_items = -1;
  std::vector<Value> items = {};
};

// A call works on this, and the caller commits it: at the end, before TensorFlow runs a step, and between iterations.
struct Variable {
  Value value;
  int input = 0;  // The first of the caller's handles.
  bool is_writable = false;
  bool is_copied_on_read = false;  // Others write to its memory without asking who else refers to it.
  bool is_written = false;
  bool has_met_sparse_op = false;    // In a program. It must turn to copy-on-read mode, as it would in TensorFlow.
  int last_seen_at = 0;              // Finds two handles of one variable among a segment's arguments.
  std::weak_ptr<Storage> lent = {};  // Of the value that the caller gave it.
};

}  // namespace xlalite::runtime
