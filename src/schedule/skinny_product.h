// A skinny product multiplies a few rows with a large matrix, so it takes as long as reading the matrix. It reads the
// matrix where it lies, as it is stored, and decodes it in registers. rewrite/find_skinny_products.cc makes such
// products, in one of two forms:
//
//   dots  = reduce add [column, row] [1, k] term(left, right)
//   sweep = reduce add [chunk, row, field, column] [run, field of k, step] term(left, right)
//
// The first is for a matrix whose depth is contiguous in memory, and the second for one whose columns are. Fields are
// the values that share a byte.
#pragma once

#include "ir/machine.h"
#include "ir/tensor.h"

namespace xlalite::schedule {

inline constexpr int64_t kMostSkinnyRows = 8;
inline constexpr int64_t kMostFields = 4;
// Each core reads this many sequential runs at a time. On Zen 3 that is a fifth faster than one run, and a tenth faster
// than eight. Two such cores read 25 GB a second in this way, 24 from packed panels, and 18 from strips of columns.
// Prefetching by instructions was slower than leaving it to the processor.
inline constexpr int kRunsOfACore = 4;

bool is_skinny_product(const ir::Tensor& tensor);
inline bool is_sweep(const ir::Tensor& product) { return product.rank() == 4; }

// The columns that one task of a sweep takes, when each has that many bytes of sums.
int64_t strip_of_sweep(int64_t columns, int64_t sum_bytes, bool has_fields, const ir::Machine& machine);

}  // namespace xlalite::schedule
