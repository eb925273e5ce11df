// The loop IR: one kernel as loops over flat buffers, with its vector axis and its parallel grid chosen.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/elements.h"
#include "ir/tensor.h"

namespace xlalite::ir {

struct KernelStatement;
using Block = std::vector<KernelStatement>;

// A buffer is an input tensor of rank 1 whose id is its place among the kernel's buffers.
struct Place {
  Tensor buffer;
  Index offset;
};

struct Store {
  Place target;
  Expr value;
};

// Runs `axis` over its extent. With more than one lane, `body` takes one vector at a time, under a mask. `interior`
// does the same work with no mask and no border tests, `unroll` vectors at a time, where all of them lie in
// [interior_begin, interior_end). Either may be empty if the other covers the extent.
struct Loop {
  Index axis;
  Block body;
  Block interior;
  int lanes = 1;
  int unroll = 1;
  Index interior_begin = 0;
  Index interior_end = 0;
};

struct Accumulator {
  Op fold;
  Place target;
};

// Starts each accumulator at its identity, runs `body`, and stores the results. Inside a vector loop each lane has
// its own result; around one, the lanes are folded together.
struct Reduction {
  std::vector<Accumulator> accumulators;
  Block body;
};

// Folds a value into an accumulator of the enclosing reduction.
struct Update {
  int accumulator;
  Expr value;
};

// Asks for memory that a later loop needs, while this one computes. The place may lie outside its buffer.
struct Prefetch {
  Place place;
  bool is_for_writing;
};

// A block of a matrix product, through the micro-kernel. With p = column / panel and k < depth:
//   result[row * result_stride + column] = sum over block and k of
//     left[starts[block * rows + row] + k * left_stride] * right[p * panel_stride + (block * depth + k) * right_stride
//     + column % panel]
// A negative start stands for zeros. `starts` is overwritten. If a lane takes several terms, the depth, the steps of
// both operands and the columns of the right one count whole groups of those.
struct Multiply {
  static constexpr int64_t kMostZeros = 16384;  // Bounds the depth where a start may be negative.

  Indices sizes() const {
    return {rows, columns, blocks, depth, live_depth, left_stride, right_stride, panel_stride, result_stride};
  }

  Elements elements;
  Place left;
  Place starts;
  Place right;
  Place result;
  int panel;  // The columns of one register tile.
  Index rows;
  Index columns;
  Index blocks;
  Index depth;
  Index live_depth;  // Later terms add nothing. The order of the sum does not depend on it.
  Index left_stride;
  Index right_stride;
  Index panel_stride;  // More than `panel` if `right` is packed. Its last panel is then whole.
  Index result_stride;
};

struct KernelStatement {
  std::variant<Loop, Store, Reduction, Update, Prefetch, Multiply> what;
};

// `body` runs once for each point of `grid`, on any thread and in any order. The buffers are first the arguments,
// which overlap only as `overwrites` says, and then scratch space of the thread's own.
struct Kernel {
  int buffer_count() const { return arguments + static_cast<int>(scratch_bytes.size()); }

  int arguments = 0;
  Indices scratch_bytes;
  Indices grid;
  Block body;
  // A result and an operand that may be the same memory. Each element of that is read only where it is written.
  std::vector<std::pair<int, int>> overwrites = {};
  // Takes the place of the body, with the type of its first argument.
  std::optional<std::pair<Routine, DType>> routine = std::nullopt;
  int team = 1;  // On a GPU, the threads that share a point of the grid (ir/gpu_geometry.h).
};

std::string to_text(const Kernel& kernel);

}  // namespace xlalite::ir
