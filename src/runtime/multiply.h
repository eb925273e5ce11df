// Runs a Multiply of the loop IR: cuts it into pieces that fit the caches, and gives them to the micro-kernel.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "ir/loop.h"
#include "ir/machine.h"

namespace xlalite::runtime {

// What a family of micro-kernels is generated for. It has one member for each number of rows.
struct TileShape {
  ir::Elements elements;
  int vectors;
  bool is_dense;  // Neither operand has gaps along the depth, so all steps are constants.
};

TileShape tile_shape_of(const ir::Multiply& product, const ir::Machine& machine);

// The name under which generated code asks for a family's MicroKernels.
std::string symbol_for(const TileShape& shape);
std::optional<TileShape> tile_shape_named(std::string_view symbol);

// The argument of a micro-kernel: `tiles` register tiles below each other, against one panel. Steps are in bytes.
struct Tiles {
  int64_t tiles;
  int64_t blocks;
  int64_t depth;
  const char* const* rows;  // [block][row]
  int64_t block_stride;
  int64_t left_offset;
  int64_t left_stride;
  const char* right;
  int64_t right_stride;
  char* result;
  int64_t result_stride;
  int64_t adds;  // To the result, or else replaces it.
  // Meanwhile it prefetches from here on, a cache line for each kTermsPerPrefetch lines that it reads of `right`.
  const char* ahead;
  int64_t ahead_stride;
  // Only for skipping zeros, where a tile is one row, and `ahead_stride` counts the lines to prefetch for each.
  uint64_t* nonzeros;  // For each row, a bit for each term.
  int64_t* count;
  int64_t panel_stride;
  char* partial_sums;  // Each row has its own here between the pieces of a chunk.
  int64_t resumes;     // The sums start with those, or else with zeros.
  int64_t is_last;     // They go to the result.
};
inline constexpr int kTermsPerPrefetch = 4;
inline constexpr int kLineBytes = 64;

using MicroKernel = void(const Tiles*);

struct MicroKernels {
  static constexpr int64_t kWidestPanelBytes = 256;
  static constexpr int64_t kDeepest = 384;

  // For that many rows.
  MicroKernel* tiles(int64_t rows) const { return functions[rows - 1]; }
  // Fills `nonzeros` for one block, and adds their number to `count`.
  MicroKernel* find_nonzeros() const { return functions[most_rows]; }
  // Multiplies those terms by `skipping_panels` panels. It takes all terms if a weight is not finite.
  MicroKernel* skip_zeros() const { return functions[most_rows + 1]; }

  int64_t element_bytes;
  int64_t left_element_bytes;   // Of one term.
  int64_t right_element_bytes;  // Of a group of terms.
  int64_t panel_bytes;          // Of the result.
  int64_t most_rows;
  int64_t most_depth;
  int64_t skipping_panels;  // 0 if it skips no zeros.
  int64_t skipping_depth;
  int64_t lanes;
  std::array<MicroKernel*, ir::kMostTileRows + 2> functions = {};
};

// All but the functions.
MicroKernels micro_kernels_for(const TileShape& shape, const ir::Machine& machine);

// The places and then the sizes of an ir::Multiply.
struct Multiplication {
  const char* left;
  int64_t* starts;
  const char* right;
  char* result;
  int64_t rows;
  int64_t columns;
  int64_t blocks;
  int64_t depth;
  int64_t live_depth;
  int64_t left_stride;
  int64_t right_stride;
  int64_t panel_stride;
  int64_t result_stride;
};

inline constexpr const char* kMultiplySymbol = "xlalite_multiply";
void multiply(const MicroKernels& kernels, const Multiplication& product) noexcept;

}  // namespace xlalite::runtime
