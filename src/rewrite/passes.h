// The passes over the tensor IR. Each keeps the value of every output and check.
#pragma once

#include <functional>
#include <string_view>

#include "ir/machine.h"
#include "ir/tensor.h"

namespace xlalite::rewrite {

// Drops axes of extent 1, and splits an axis that is read as a quotient and a remainder into two.
ir::Graph simplify_axes(const ir::Graph& graph, const ir::Machine& machine);
ir::Tensor with_simple_axes(ir::Tensor tensor);

// Turns each product of a few rows with a large matrix into a skinny product (schedule/skinny_product.h).
ir::Graph find_skinny_products(const ir::Graph& graph, const ir::Machine& machine);

// Lets the vectors of a product with few columns run along its depth.
ir::Graph thin_products(const ir::Graph& graph, const ir::Machine& machine);

// Lets each matrix product (product.h) read through the transposes, slices, zero borders and widening casts before it.
ir::Graph find_products(const ir::Graph& graph, const ir::Machine& machine);
ir::Tensor through_views(const ir::Tensor& tensor, const ir::Machine& machine);

// Lets a product of narrow operands take several terms in each lane, where the machine has an instruction for that. If
// the user allows it, this also rounds the operands of large products, and so changes their values.
ir::Graph use_dot_instructions(const ir::Graph& graph, const ir::Machine& machine);

// Lets a product decode a quantised matrix one panel at a time.
ir::Graph decode_in_panels(const ir::Graph& graph, const ir::Machine& machine);

// Computes a convolution with a window of 3 x 3 in fewer multiplications, where that is faster. Results that this
// would spoil are computed again as direct sums.
ir::Graph use_winograd(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a deep product with few results into parts of its depth, which threads share, and their sum.
ir::Graph split_depth(const ir::Graph& graph, const ir::Machine& machine);

// Gives a product the shape of the map that follows it.
ir::Graph reshape_products(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a product and its epilogue into bands of rows that overlap, where a window follows and the tensor between them
// would not fit the cache.
ir::Graph overlap_bands(const ir::Graph& graph, const ir::Machine& machine);

// Leaves out the keys at the end of each row of attention that its mask hides.
ir::Graph skip_masked_keys(const ir::Graph& graph, const ir::Machine& machine);

// Copies the operands of products into the order in which the micro-kernel reads them, where that pays or is needed.
ir::Graph pack_operands(const ir::Graph& graph, const ir::Machine& machine);

// Turns a reduction of a few elements (a position's 3, a pooling window) into a map.
ir::Graph unroll_reductions(const ir::Graph& graph, const ir::Machine& machine);

// Computes a map inside its users if it only moves data, if they all read it at the same index, or if computing it
// again costs less than storing it. The operands of products stay stored, and so does what follows from weights alone.
ir::Graph inline_maps(const ir::Graph& graph, const ir::Machine& machine);

// Stores the few keys and values of a scatter that reads them from its own base, which it can then update in place.
// It does the same for values that are transposed.
ir::Graph store_updates(const ir::Graph& graph, const ir::Machine& machine);

// Cuts a long reduction into blocks of a fixed size and a reduction of their results. Threads share the blocks, and
// the rounding error grows with the logarithm of the length.
ir::Graph split_reductions(const ir::Graph& graph, const ir::Machine& machine);
// For each sum of open length that it has left whole, since the example is short: how much longer that may get.
ir::Indices limits_of_whole_sums(const ir::Graph& graph, const ir::Machine& machine);

// Reads a small tensor that is used many times, against the grain of its layout, from a transposed copy.
ir::Graph repack_operands(const ir::Graph& graph, const ir::Machine& machine);

// Is told of the graph after each pass that changed it.
using Trace = std::function<void(std::string_view pass, const ir::Graph&)>;

// All of the above, in order, verifying each result.
ir::Graph optimize(ir::Graph graph, const ir::Machine& machine, const Trace& trace = nullptr);

}  // namespace xlalite::rewrite
