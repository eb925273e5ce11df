#include "runtime/multiply.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace xlalite::runtime {
namespace {

// With a chunk's depth, these rows of the left operand stay in the second-level cache while the panels pass.
constexpr int64_t kMostRows = 144;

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

// Some rows of a product. Each element is summed chunk by chunk, and the chunks depend on the depth alone.
class RowGroup {
 public:
  // NOLINTNEXTLINE(*-member-init): the buffers are written before they are read.
  RowGroup(const MicroKernels& kernels, const Multiplication& product, int64_t first_row, int64_t rows)
      : kernels_(kernels),
        product_(product),
        rows_(rows),
        tiles_(pieces_of(rows, kernels.most_rows)),
        table_(reinterpret_cast<const char**>(product.starts) + first_row),
        result_(product.result + first_row * bytes(product.result_step)),
        whole_panels_(quotient(bytes(product.columns), kernels.panel_bytes)),
        edge_bytes_(bytes(product.columns) - whole_panels_ * kernels.panel_bytes),
        right_panel_bytes_(in_right(kernels.panel_bytes)) {
    run_.block_step = product.rows * int64_t{sizeof(char*)};
    run_.left_step = bytes(product.left_step);
  }

  void run() {
    const int64_t depth = evened(product_.depth, kernels_.most_depth);
    const int64_t blocks = depth < product_.depth ? 1 : evened(product_.blocks, quotient(kernels_.most_depth, depth));
    for (int64_t block = 0; block < product_.blocks; block += blocks) {
      for (int64_t k = 0; k < product_.depth; k += depth) {
        run_.blocks = std::min(blocks, product_.blocks - block);
        run_.depth = std::min(depth, product_.depth - k);
        run_chunk(block, k);
      }
    }
    for (int64_t row = 0; row < rows_ && edge_bytes_ > 0; ++row) {
      std::memcpy(result_ + row * bytes(product_.result_step) + whole_panels_ * kernels_.panel_bytes,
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

  void run_chunk(int64_t block, int64_t k) {
    const int64_t first_term = block * product_.depth + k;
    const int64_t terms = run_.blocks * run_.depth;
    const bool is_last = first_term + terms == product_.blocks * product_.depth;
    const int64_t panels = whole_panels_ + (edge_bytes_ > 0 ? 1 : 0);
    const auto right_at = [&](int64_t panel, int64_t term) {
      return product_.right + right_bytes(panel * product_.panel_step + term * product_.right_step);
    };
    run_.adds = first_term > 0 ? 1 : 0;
    run_.left_offset = k * run_.left_step;
    // The tiles share the prefetching of the next piece, so that memory is busy all the time.
    run_.ahead_step =
        tiles_ <= kTermsPerPrefetch ? kLineBytes : pieces_of(int64_t{kLineBytes} * kTermsPerPrefetch, tiles_);
    for (int64_t panel = 0; panel < panels; ++panel) {
      run_.ahead = panel + 1 < panels ? right_at(panel + 1, first_term)
                   : is_last          ? right_at(panels, 0)
                                      : right_at(0, first_term + terms);
      run_.right = right_at(panel, first_term);
      run_.right_step = right_bytes(product_.right_step);
      run_.result = result_ + panel * kernels_.panel_bytes;
      run_.result_step = bytes(product_.result_step);
      if (panel == whole_panels_) use_edge_buffers(terms);
      run_.rows = table_ + block * product_.rows;
      run_panel(terms);
    }
  }

  // The micro-kernel reads and writes whole panels.
  void use_edge_buffers(int64_t terms) {
    run_.result = edge_result_.data();
    run_.result_step = kernels_.panel_bytes;
    if (bytes(product_.panel_step) > kernels_.panel_bytes) return;
    std::memset(edge_right_.data(), 0, terms * right_panel_bytes_);
    for (int64_t term = 0; term < terms; ++term)
      std::memcpy(&edge_right_[term * right_panel_bytes_], run_.right + term * run_.right_step, in_right(edge_bytes_));
    run_.right = edge_right_.data();
    run_.right_step = right_panel_bytes_;
  }

  // Tiles of two neighbouring heights cover the rows, since a low one would leave the multipliers idle.
  void run_panel(int64_t terms) {
    const int64_t low = quotient(rows_, tiles_);
    const int64_t high_tiles = rows_ - low * tiles_;
    if (high_tiles > 0) {
      run_.tiles = high_tiles;
      kernels_.by_rows[low + 1](&run_);
      run_.rows += high_tiles * (low + 1);
      run_.result += high_tiles * (low + 1) * run_.result_step;
      run_.ahead += high_tiles * terms * right_panel_bytes_ / kLineBytes / kTermsPerPrefetch * run_.ahead_step;
    }
    run_.tiles = tiles_ - high_tiles;
    kernels_.by_rows[low](&run_);
  }

  const MicroKernels& kernels_;
  const Multiplication& product_;
  int64_t rows_;
  int64_t tiles_;
  const char** table_;
  char* result_;
  int64_t whole_panels_;
  int64_t edge_bytes_;
  int64_t right_panel_bytes_;
  Tiles run_ = {};
  alignas(kLineBytes) std::array<char, kMostRows * MicroKernels::kWidestPanelBytes> edge_result_;
  alignas(kLineBytes) std::array<char, MicroKernels::kDeepest * MicroKernels::kWidestPanelBytes> edge_right_;
};

}  // namespace

TileShape tile_shape_of(const ir::Multiply& product, const ir::Machine& machine) {
  return {.elements = product.elements,
          .vectors = product.panel * size_of(product.elements.type) / machine.vector_bytes,
          .is_dense = product.left_step == 1 && product.right_step == product.panel};
}

MicroKernels micro_kernels_for(const TileShape& shape, const ir::Machine& machine) {
  return {.element_bytes = size_of(shape.elements.type),
          .right_element_bytes = size_of(shape.elements.right),
          .panel_bytes = int64_t{shape.vectors} * machine.vector_bytes,
          .most_rows = machine.tile_rows(shape.vectors),
          .most_depth =
              std::min(machine.tile_depth(shape.vectors) * (shape.elements.are_pairs ? 2 : 1), MicroKernels::kDeepest)};
}

std::string symbol_for(const TileShape& shape) {
  return text("xlalite_tiles_{}_{}{}_{}_{}", shape.elements.type, shape.elements.right,
              shape.elements.are_pairs ? "_pairs" : "", shape.vectors, shape.is_dense ? "dense" : "strided");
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
  for (int64_t& start : std::span(product.starts, product.blocks * product.rows)) {
    const void* row = start < 0 ? static_cast<const void*>(zeros.data()) : product.left + start * kernels.element_bytes;
    std::memcpy(&start, static_cast<const void*>(&row), sizeof(start));
  }
  const int64_t rows = evened(product.rows, kMostRows);
  for (int64_t first = 0; first < product.rows; first += rows)
    RowGroup(kernels, product, first, std::min(rows, product.rows - first)).run();
}

}  // namespace xlalite::runtime
