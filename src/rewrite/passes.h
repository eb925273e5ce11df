// The passes over the tensor IR, which pipeline.cc puts in order. Each keeps the value of every output and check.
//
// The examples use the notation of docs/ir.md, and leave out the extents that do not matter. Where a pass changes a
// tensor's shape, its readers see the same elements through a reshape.
#pragma once

#include <functional>
#include <string_view>

#include "ir/machine.h"
#include "ir/tensor.h"

namespace xlalite::rewrite {

// Drops axes of extent 1, and splits an axis that is read as a quotient and a remainder. Loops then need no division.
// A scatter whose columns are all the same computes one, which a map repeats.
//
//   y = map [i < 1, j < 3200] x[j / 32, j % 32] + bias[j % 32]
// becomes
//   y = map [i < 100, j < 32] x[i, j] + bias[j]
ir::Graph simplify_axes(const ir::Graph& graph, const ir::Machine& machine);
ir::Tensor with_simple_axes(ir::Tensor tensor);

// Turns each product of a few rows with a large matrix into a skinny product (schedule/skinny_product.h), which reads
// the matrix where it lies. Here two threads share the depth, and each reads four runs of the matrix at a time.
//
//   y     = reduce add [i < 1, j] [k < 1024] x[i, k] * w[k, j]
// becomes, with k = 256 * run + 128 * part + row,
//   parts = reduce add [part < 2, 1, 1, j] [run < 4, 1, row < 128] term(x[0, k], w[k, j])
//   y     = reduce add [j] [part < 2] parts[part, 0, 0, j]
ir::Graph find_skinny_products(const ir::Graph& graph, const ir::Machine& machine);

// Transposes the right operand of a product with few columns, so that vectors can run along the depth. In the
// micro-kernel, most lanes would be idle.
//
//   y = reduce add [i, j < 4] [k] x[i, k] * w[k, j]
// becomes
//   t = map [j < 4, k] w[k, j]
//   y = reduce add [i, j < 4] [k] term(x[i, k], t[j, k])
ir::Graph thin_products(const ir::Graph& graph, const ir::Machine& machine);

// Lets each product (schedule/product.h) read through the transposes, slices, zero borders and widening casts before
// it, so that those are never stored.
//
//   a = map [i, k] x[i, k + 8]
//   y = reduce add [i, j] [k] a[i, k] * w[k, j]
// becomes
//   y = reduce add [i, j] [k] x[i, k + 8] * w[k, j]
ir::Graph find_products(const ir::Graph& graph, const ir::Machine& machine);
ir::Tensor through_views(const ir::Tensor& tensor, const ir::Machine& machine);

// Gives a product of narrow operands a last axis for the terms that one instruction takes in each lane, if the machine
// has such an instruction. Where the user allows it, this also rounds the operands of large products to bfloat16, which
// changes their values.
//
//   y = reduce add [i, j] [k < 64] wide_a[i, k] * wide_b[k, j]
// becomes
//   y = reduce add [i, j] [k < 32, t < 2] cast(f32, a[i, 2 * k + t]) * cast(f32, b[2 * k + t, j])
ir::Graph use_dot_instructions(const ir::Graph& graph, const ir::Machine& machine);

// Gives a quantised matrix and its product a common first axis, for panels of columns. A kernel can then decode one
// panel at a time, and the whole matrix is never decoded in memory.
//
//   w      = map [k, j] cast(f32, q[k, j]) * scale[j]
//   y      = reduce add [i, j] [k] x[i, k] * w[k, j]
// becomes
//   panels = map [p, k, c < 16] cast(f32, q[k, 16 * p + c]) * scale[16 * p + c]
//   sums   = reduce add [p, i, c < 16] [k] x[i, k] * panels[p, k, c]
//   y      = map [i, j] sums[j / 16, i, j % 16]
ir::Graph decode_in_panels(const ir::Graph& graph, const ir::Machine& machine);

// Computes a 3 x 3 convolution in tiles of 2 x 2 results, with fewer multiplications, where that is faster. Results
// that this would make inexact are marked as NaN, and computed again as direct sums (schedule/rare_sum.h).
//
//   out     = reduce add [y < 32, x < 32, o] [a < 3, b < 3, c] image[y + a, x + b, c] * filter[a, b, c, o]
// becomes
//   tiles   = map [y < 16, x < 16, a < 4, b < 4, c] ...        sums and differences of the image
//   taps    = map [a < 4, b < 4, c, o] ...                     and of the filter
//   sums    = reduce add [y < 16, x < 16, a < 4, b < 4, o] [c] tiles[y, x, a, b, c] * taps[a, b, c, o]
//   trusted = map [y < 16, 2, x < 16, 2, o] ...                sums and differences of `sums`, or NaN
//   out     = the rare sum of `trusted`
ir::Graph use_winograd(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a deep product with few results into parts along its depth, so that threads can share it.
//
//   y     = reduce add [i, j] [k < 8192] a[i, k] * b[k, j]
// becomes
//   parts = reduce add [p < 4, i, j] [k < 2048] a[i, 2048 * p + k] * b[2048 * p + k, j]
//   y     = reduce add [i, j] [p < 4] parts[p, i, j]
ir::Graph split_depth(const ir::Graph& graph, const ir::Machine& machine);

// Gives a product the shape of the map that reads it, since only then can the two share a kernel.
//
//   p = reduce add [r < 128, j] [k] x[r, k] * w[k, j]
//   y = map [b < 4, i < 32, j] tanh(p[32 * b + i, j] + bias[b, j])
// becomes
//   p = reduce add [b < 4, i < 32, j] [k] x[32 * b + i, k] * w[k, j]
//   y = map [b < 4, i < 32, j] tanh(p[b, i, j] + bias[b, j])
ir::Graph reshape_products(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a product, the map after it and a window after that into bands of rows, if the map would not fit the cache. A
// window also reads neighbouring rows, so the three can share a kernel only if each band repeats the rows at its edge.
//
//   p = reduce add [r < 66, ...] [k] x[r, ...] * w[k, ...]
//   a = map [r < 66, ...] max(p[r, ...], 0)
//   y = map [r < 64, ...] a[r, ...] + a[r + 1, ...] + a[r + 2, ...]
// becomes
//   p = reduce add [band < 8, r < 10, ...] [k] x[8 * band + r, ...] * w[k, ...]
//   a = map [band < 8, r < 10, ...] max(p[band, r, ...], 0)
//   y = map [band < 8, r < 8, ...] a[band, r, ...] + a[band, r + 1, ...] + a[band, r + 2, ...]
ir::Graph overlap_bands(const ir::Graph& graph, const ir::Machine& machine);

// Ends each row of attention at the last key that its mask does not hide. For causal attention, that saves half of the
// work. With `live` true up to that key, the bodies on the left become those on the right:
//
//   scores = reduce add [i, j] [d] q * k               only_where(live, q * k)
//   logits = map [i, j] select(mask, scores, -1e9)     only_where(live, ...)
//   peak   = reduce max [i] [j] logits                 select(live, logits, -inf)
//   powers = map [i, j] exp(logits - peak)             select(live, ..., 0)
//   out    = reduce add [i, d] [j] weights * v         only_where(live, weights * v)
ir::Graph skip_masked_keys(const ir::Graph& graph, const ir::Machine& machine);

// Copies the operands of products into the order in which the micro-kernel reads them, where that pays or is needed.
//
//   y      = reduce add [i, j < 256] [k] x[i, k] * w[k, j]
// becomes
//   packed = map [p < 16, k, c < 16] w[k, 16 * p + c]
//   y      = reduce add [i, j < 256] [k] x[i, k] * packed[j / 16, k, j % 16]
ir::Graph pack_operands(const ir::Graph& graph, const ir::Machine& machine);

// Turns a reduction of a few elements, such as a pooling window, into a map, which can then be inlined.
//
//   y = reduce add [i] [k < 3] x[i, k]
// becomes
//   y = map [i] f32(0) + x[i, 0] + x[i, 1] + x[i, 2]
ir::Graph unroll_reductions(const ir::Graph& graph, const ir::Machine& machine);

// Computes a map inside its users if it only moves data, if they all read it at the same index, or if computing it
// again costs less than storing it. The operands of products stay stored, and so does what follows from weights alone.
//
//   a = map [i, j] x[i, j] - peak[i]
//   e = map [i, j] exp(a[i, j])
// becomes
//   e = map [i, j] exp(x[i, j] - peak[i])
ir::Graph inline_maps(const ir::Graph& graph, const ir::Machine& machine);

// Stores the keys and the values of a scatter that reads a few rows of its own base. The scatter can then update that
// base in place. Values that are read transposed are stored too, since a map transposes faster.
//
//   y    = scatter put [r, j] [k < 2] put(key(k), base[key(k), j] * 2, base[r, j])
// becomes
//   keys = map [k < 2] key(k)
//   rows = map [k < 2, j] base[key(k), j] * 2
//   y    = scatter put [r, j] [k < 2] put(keys[k], rows[k, j], base[r, j])
ir::Graph store_updates(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a long reduction into blocks of a fixed size, and reduces their results. Threads can then share the blocks, and
// the rounding error grows only with the logarithm of the length.
//
//   y      = reduce add [] [k < 65536] x[k]
// becomes
//   blocks = reduce add [b < 4] [k < 16384] x[16384 * b + k]
//   y      = reduce add [] [b < 4] blocks[b]
ir::Graph split_reductions(const ir::Graph& graph, const ir::Machine& machine);
// That pass leaves a sum of open length whole if it is short in the example call. For each such sum, this gives an
// index that turns negative once the sum is too long to be accurate.
ir::Indices limits_of_whole_sums(const ir::Graph& graph, const ir::Machine& machine);

// Reads a small tensor that is used many times from a transposed copy, if vectors can then load neighbouring elements.
//
//   y = reduce add [i, j < 512] [k < 12] abs(a[i, k] - b[j, k])
// becomes
//   t = map [k < 12, j < 512] b[j, k]
//   y = reduce add [i, j < 512] [k < 12] abs(a[i, k] - t[k, j])
ir::Graph repack_operands(const ir::Graph& graph, const ir::Machine& machine);

// Is called with the graph after each pass that has changed it.
using Trace = std::function<void(std::string_view pass, const ir::Graph&)>;

// Runs all passes in order, and verifies each result.
ir::Graph optimize(ir::Graph graph, const ir::Machine& machine, const Trace& trace = nullptr);

}  // namespace xlalite::rewrite
