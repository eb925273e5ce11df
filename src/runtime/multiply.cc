#include "runtime/multiply.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace xlalite::runtime {
namespace {

// With a chunk's depth, these rows of the left operand stay in the second-level cache while the panels pass.
constexpr int64_t kMostRows = 144;

// Skipping zeros gives each row its own terms, so it loads a weight for each multiply-add. On Zen 5, a term then takes
// 1.55 times as long as in a register tile, and each piece of a row as long as 4 more terms. Half zeros gain 15%.
constexpr double kTimeOfASkippingTerm = 1.55;
constexpr int64_t kTermsOfAPiece = 4;
constexpr int64_t kLeastSkippingRows = 8;
constexpr int64_t kMostSkippingPieces = 12;  // Of a chunk.

// Never written. As a constant it would take room in the library's file.
std::array<double, ir::Multiply::kMostZeros> zeros;

// Before Ice Lake, a division in 64 bits takes 90 cycles, which shows in small products.
int64_t quotient(int64_t a, int64_t b) {
  if (a < b || b == 1) return a < b ? 0 : a;
  return a <= UINT32_MAX ? static_cast<uint32_t>(a) / static_cast<uint32_t>(b) : a / b;
}

int64_t pieces_of(int64_t total, int64_t most) { return quotient(total + most - 1, most); }
// The size of equal pieces, none above `most`.
int64_t evened(int64_t total, int64_t most) { return total <= most ? total : pieces_of(total, pieces_of(total, most)); }

// Some rows of a product. Each element is summed chunk by chunk, and the chunks depend on the sizes alone.
// Skipping zeros keeps that order, so that the other rows have no say in how a row is rounded.
class RowGroup {
 public:
  // NOLINTNEXTLINE(*-member-init): the buffers are written before they are read.
  RowGroup(const MicroKernels& kernels, const Multiplication& product, int64_t first_row, int64_t rows, bool spills)
      : kernels_(kernels),
        product_(product),
        rows_(rows),
        spills_(spills),
        tiles_(pieces_of(rows, kernels.most_rows)),
        table_(reinterpret_cast<const char**>(product.starts) + first_row),
        result_(product.result + first_row * bytes(product.result_stride)),
        whole_panels_(quotient(bytes(product.columns), kernels.panel_bytes)),
        edge_bytes_(bytes(product.columns) - whole_panels_ * kernels.panel_bytes),
        right_panel_bytes_(in_right(kernels.panel_bytes)) {
    run_.block_stride = product.rows * int64_t{sizeof(char*)};
    run_.left_stride = bytes(product.left_stride);
  }

  void run() {
    int64_t depth = evened(product_.depth, kernels_.most_depth);
    if (depth < product_.depth && may_skip_zeros()) depth = pieces_of(depth, kernels_.lanes) * kernels_.lanes;
    const int64_t blocks = depth < product_.depth ? 1 : evened(product_.blocks, quotient(kernels_.most_depth, depth));
    for (int64_t block = 0; block < product_.blocks; block += blocks) {
      for (int64_t k = 0; k < product_.live_depth; k += depth) {
        run_.blocks = std::min(blocks, product_.blocks - block);
        run_.depth = std::min(depth, product_.live_depth - k);
        run_chunk(block, k);
      }
    }
    for (int64_t row = 0; row < rows_ && edge_bytes_ > 0 && !spills_; ++row) {
      std::memcpy(result_ + row * bytes(product_.result_stride) + whole_panels_ * kernels_.panel_bytes,
                  &edge_result_[row * kernels_.panel_bytes], edge_bytes_);
    }
  }

 private:
  int64_t bytes(int64_t elements) const { return elements * kernels_.element_bytes; }
  int64_t right_bytes(int64_t elements) const { return elements * kernels_.right_element_bytes; }
  // The bytes that as many elements take in the right operand.
  int64_t in_right(int64_t bytes) const {
    return right_bytes(bytes >> std::countr_zero<uint64_t>(kernels_.element_bytes));
  }

  const char* right_at(int64_t panel, int64_t term) const {
    return product_.right + right_bytes(panel * product_.panel_stride + term * product_.right_stride);
  }

  bool may_skip_zeros() const {
    return kernels_.skipping_panels > 0 && whole_panels_ >= kernels_.skipping_panels && rows_ >= kLeastSkippingRows &&
           (product_.depth & (kernels_.lanes - 1)) == 0;
  }

  // Calls `work` for each piece of the chunk whose weights stay in the first-level cache, with the piece's first term.
  void for_each_piece(int64_t first_block, int64_t first_k, int64_t rows, const auto& work) {
    Tiles piece = run_;
    piece.tiles = rows;
    piece.nonzeros = nonzeros_.data();
    for (int64_t block = first_block; block < first_block + run_.blocks; ++block) {
      for (int64_t k = first_k; k < first_k + run_.depth; k += kernels_.skipping_depth, piece.nonzeros += rows) {
        piece.rows = table_ + block * product_.rows;
        piece.left_offset = bytes(k);
        piece.depth = std::min(kernels_.skipping_depth, first_k + run_.depth - k);
        work(piece, block * product_.depth + k);
      }
    }
  }

  // A few rows show whether all are worth a look.
  bool has_zeros_enough(int64_t block, int64_t k) {
    constexpr int64_t kSampledRows = 4;
    const int64_t pieces = run_.blocks * pieces_of(run_.depth, kernels_.skipping_depth);
    if (pieces > kMostSkippingPieces || (run_.depth & (kernels_.lanes - 1)) != 0) return false;
    // The share of the time that those rows would take. The test of the weights counts as `extra_rows` full ones.
    const auto share_of_time = [&](int64_t rows, int64_t extra_rows) {
      int64_t count = 0;
      for_each_piece(block, k, rows, [&](Tiles& piece, int64_t) {
        piece.count = &count;
        kernels_.find_nonzeros()(&piece);
      });
      const int64_t terms = run_.blocks * run_.depth;
      return kTimeOfASkippingTerm * static_cast<double>(count + extra_rows * terms + kTermsOfAPiece * pieces * rows) /
             static_cast<double>(rows * terms);
    };
    return share_of_time(kSampledRows, 0) < 1.1 && share_of_time(rows_, 1) < 0.97;
  }

  // Returns the number of panels that it has done.
  int64_t run_skipping_zeros(int64_t block, int64_t k) {
    const int64_t width = kernels_.skipping_panels;
    const int64_t first_term = block * product_.depth + k;
    const int64_t end_term = first_term + run_.blocks * run_.depth;
    int64_t panel = 0;
    for (; panel + width <= whole_panels_; panel += width) {
      for_each_piece(block, k, rows_, [&](Tiles& piece, int64_t term) {
        const int64_t next_term = term + piece.depth;
        piece.right = right_at(panel, term);
        piece.panel_stride = right_bytes(product_.panel_stride);
        piece.result = result_ + panel * kernels_.panel_bytes;
        piece.result_stride = bytes(product_.result_stride);
        piece.adds = first_term > 0 ? 1 : 0;
        piece.partial_sums = edge_right_.data();
        piece.resumes = term > first_term ? 1 : 0;
        piece.is_last = next_term == end_term ? 1 : 0;
        piece.ahead = next_term < end_term                 ? right_at(panel, next_term)
                      : panel + 2 * width <= whole_panels_ ? right_at(panel + width, first_term)
                                                           : right_at(0, end_term);
        piece.ahead_stride = pieces_of(kernels_.skipping_depth * kernels_.panel_bytes / kLineBytes, rows_);
        kernels_.skip_zeros()(&piece);
      });
    }
    return panel;
  }

  void run_chunk(int64_t block, int64_t k) {
    const int64_t first_panel = may_skip_zeros() && has_zeros_enough(block, k) ? run_skipping_zeros(block, k) : 0;
    const int64_t first_term = block * product_.depth + k;
    const int64_t terms = run_.blocks * run_.depth;
    const bool is_last = first_term + terms == product_.blocks * product_.depth;
    const int64_t panels = whole_panels_ + (edge_bytes_ > 0 ? 1 : 0);
    run_.adds = first_term > 0 ? 1 : 0;
    run_.left_offset = k * run_.left_stride;
    // The tiles share the prefetching of the next piece, so that memory is busy all the time.
    run_.ahead_stride =
        tiles_ <= kTermsPerPrefetch ? kLineBytes : pieces_of(int64_t{kLineBytes} * kTermsPerPrefetch, tiles_);
    for (int64_t panel = first_panel; panel < panels; ++panel) {
      run_.ahead = panel + 1 < panels ? right_at(panel + 1, first_term)
                   : is_last          ? right_at(panels, 0)
                                      : right_at(0, first_term + terms);
      run_.right = right_at(panel, first_term);
      run_.right_stride = right_bytes(product_.right_stride);
      run_.result = result_ + panel * kernels_.panel_bytes;
      run_.result_stride = bytes(product_.result_stride);
      if (panel == whole_panels_) use_edge_buffers(terms);
      run_.rows = table_ + block * product_.rows;
      run_panel(terms);
    }
  }

  // The micro-kernel reads and writes whole panels.
  void use_edge_buffers(int64_t terms) {
    if (!spills_) {
      run_.result = edge_result_.data();
      run_.result_stride = kernels_.panel_bytes;
    }
    if (bytes(product_.panel_stride) > kernels_.panel_bytes) return;
    std::memset(edge_right_.data(), 0, terms * right_panel_bytes_);
    for (int64_t term = 0; term < terms; ++term)
      std::memcpy(&edge_right_[term * right_panel_bytes_], run_.right + term * run_.right_stride,
                  in_right(edge_bytes_));
    run_.right = edge_right_.data();
    run_.right_stride = right_panel_bytes_;
  }

  // Tiles of two neighbouring heights cover the rows, since a low one would leave the multipliers idle.
  void run_panel(int64_t terms) {
    const int64_t low = quotient(rows_, tiles_);
    const int64_t high_tiles = rows_ - low * tiles_;
    if (high_tiles > 0) {
      run_.tiles = high_tiles;
      kernels_.tiles(low + 1)(&run_);
      run_.rows += high_tiles * (low + 1);
      run_.result += high_tiles * (low + 1) * run_.result_stride;
      run_.ahead += high_tiles * terms * right_panel_bytes_ / kLineBytes / kTermsPerPrefetch * run_.ahead_stride;
    }
    run_.tiles = tiles_ - high_tiles;
    kernels_.tiles(low)(&run_);
  }

  const MicroKernels& kernels_;
  const Multiplication& product_;
  int64_t rows_;
  bool spills_;  // Each row stores a whole panel, over the start of the rows after it.
  int64_t tiles_;
  const char** table_;
  char* result_;
  int64_t whole_panels_;
  int64_t edge_bytes_;
  int64_t right_panel_bytes_;
  Tiles run_ = {};
  std::array<uint64_t, kMostRows * kMostSkippingPieces> nonzeros_;
  alignas(kLineBytes) std::array<char, kMostRows * MicroKernels::kWidestPanelBytes> edge_result_;
  alignas(kLineBytes) std::array<char, MicroKernels::kDeepest * MicroKernels::kWidestPanelBytes> edge_right_;
  static_assert(sizeof(edge_right_) >= kMostRows * 9 * kLineBytes, "It also holds the partial sums of three panels.");
};

// A narrow result needs no buffer for its partial panel: what a row stores too much, the next ones overwrite. That
// holds for all but the last rows, if each is stored once and they have no gaps.
int64_t spilling_rows(const MicroKernels& kernels, const Multiplication& product) {
  const int64_t row_bytes = product.columns * kernels.element_bytes;
  if (row_bytes >= kernels.panel_bytes || product.result_stride != product.columns || product.columns == 0 ||
      product.blocks * product.depth > kernels.most_depth)
    return 0;
  const int64_t last_rows = std::max(pieces_of(kernels.panel_bytes, row_bytes) - 1, kernels.most_rows);
  return product.rows < 2 * last_rows ? 0 : product.rows - last_rows;
}

}  // namespace

TileShape tile_shape_of(const ir::Multiply& product, const ir::Machine& machine) {
  return {.elements = product.elements,
          .vectors = product.panel * size_of(product.elements.type) / machine.vector_bytes,
          .is_dense = product.left_stride == 1 && product.right_stride == product.panel};
}

MicroKernels micro_kernels_for(const TileShape& shape, const ir::Machine& machine) {
  constexpr int64_t kSkippingVectors = 8;  // Two multipliers need that many sums.
  const auto& [type, left, right, terms] = shape.elements;
  const bool skips_zeros = right == DType::kF32 && shape.is_dense && shape.vectors > 1 && machine.vector_bytes >= 32;
  const int64_t skipping_panels = skips_zeros ? pieces_of(kSkippingVectors, shape.vectors) : 0;
  const int64_t panel_bytes = int64_t{shape.vectors} * machine.vector_bytes;
  const int64_t depth = machine.tile_depth(shape.vectors) * (shape.elements == ir::kBytePairs ? 2 : 1);
  return {.element_bytes = size_of(type),
          .left_element_bytes = size_of(left),
          .right_element_bytes = int64_t{size_of(right)} * terms,
          .panel_bytes = panel_bytes,
          .most_rows = machine.tile_rows(shape.vectors),
          .most_depth = std::min(depth, MicroKernels::kDeepest),
          .skipping_panels = skipping_panels,
          .skipping_depth = 64 * skipping_panels * panel_bytes <= machine.l1_bytes * 3 / 4 ? 64 : 32,
          .lanes = machine.vector_bytes / size_of(type)};
}

std::string symbol_for(const TileShape& shape) {
  return text("xlalite_tiles_{}_{}_{}_{}_{}", shape.elements.type, shape.elements.left, shape.elements.right,
              shape.vectors, shape.is_dense ? "dense" : "strided");
}

std::optional<TileShape> tile_shape_named(std::string_view symbol) {
  constexpr int kMostVectors = 4;
  for (const ir::Elements& elements : ir::kProductElements) {
    for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
      for (const bool is_dense : {false, true}) {
        if (symbol == symbol_for({elements, vectors, is_dense})) return TileShape{elements, vectors, is_dense};
      }
    }
  }
  return std::nullopt;
}

void multiply(const MicroKernels& kernels, const Multiplication& product) noexcept {
  if (product.blocks * product.depth == 0) {
    for (int64_t row = 0; row < product.rows && product.columns > 0; ++row)
      std::memset(product.result + row * product.result_stride * kernels.element_bytes, 0,
                  product.columns * kernels.element_bytes);
    return;
  }
  for (int64_t& start : std::span(product.starts, product.blocks * product.rows)) {
    const void* row =
        start < 0 ? static_cast<const void*>(zeros.data()) : product.left + start * kernels.left_element_bytes;
    std::memcpy(&start, static_cast<const void*>(&row), sizeof(start));
  }
  const auto run_rows = [&](int64_t begin, int64_t end, bool spills) {
    const int64_t rows = evened(end - begin, kMostRows);
    for (int64_t first = begin; first < end; first += rows)
      RowGroup(kernels, product, first, std::min(rows, end - first), spills).run();
  };
  const int64_t spilling = spilling_rows(kernels, product);
  run_rows(0, spilling, true);
  run_rows(spilling, product.rows, false);
}

}  // namespace xlalite::runtime
