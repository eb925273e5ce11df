#include <algorithm>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// Where vectors run along the reduction, each of some 64 accumulator lanes takes 256 elements of a block.
constexpr int64_t kBlockAlongVectors = 16384;
// Where they run across it, each lane takes the whole block. Wide rows are sequential reads of their own, and hardware
// prefetchers follow about 32 of them.
constexpr int64_t kBlockAcrossNarrowRows = 128;
constexpr int64_t kBlockAcrossWideRows = 32;
constexpr int64_t kNarrowRowElements = 256;
constexpr int kMostLevels = 4;
// Added one after another, this many random floats are still right to some 1e-6.
constexpr int64_t kMostTermsOfALane = 4096;

int64_t block_size(const Tensor& tensor, const Machine& machine) {
  const Profile profile = collapsed(profile_of(tensor));
  const int axis = choose_vector_axis(profile, machine).axis;
  if (axis < 0 || axis >= profile.spatial) return kBlockAlongVectors;
  // A window finds its operands in the cache, and has results enough for all threads.
  constexpr double kLeastReuse = 8;
  const auto elements = [](const Tensor& t) { return static_cast<double>(typical(element_count(t.shape()))); };
  const auto is_reused = [&](const Tensor& t) { return elements(t) * kLeastReuse <= iterations_of(tensor); };
  if (std::ranges::all_of(tensor->operands, is_reused) && elements(tensor) * elements(tensor) >= iterations_of(tensor))
    return kMostTermsOfALane / 4;
  return profile.extents[axis] <= kNarrowRowElements ? kBlockAcrossNarrowRows : kBlockAcrossWideRows;
}

// Merges neighbouring reduced axes that all loads walk through as one, so that blocks need not end with rows.
Tensor merge_reduced_axes(Tensor tensor) {
  for (int inner = static_cast<int>(tensor->axes.size()) - 1; inner > tensor.rank(); --inner) {
    if (!walked_as_one(tensor->axes[inner - 1], tensor->axes[inner], {tensor->body}, {})) continue;
    const Shape all = extents_of(tensor->axes);
    const auto pair = std::span(all).subspan(inner - 1, 2);
    const int at = inner - 1 - tensor.rank();
    const Shape extents = joined({part(all, tensor.rank(), inner - 1), {element_count(pair)}, tail(all, inner + 1)});
    tensor = reduce(tensor->fold, tensor.shape(), extents, [&](const Indices& i, const Indices& reduced) {
      return body_at(tensor, joined({i, part(reduced, 0, at), unflatten(reduced[at], pair), tail(reduced, at + 1)}));
    });
  }
  return tensor;
}

// The place among the output axes where the block axis keeps reads in memory order.
int block_axis_place(const Tensor& tensor, int cut) {
  const Profile profile = profile_of(tensor);
  const auto widest_stride = [&](int axis) {
    int64_t widest = 0;
    for (const Access& access : profile.accesses) {
      if (access.kind == Access::Kind::kLoad) widest = std::max(widest, access.strides[axis]);
    }
    return widest;
  };
  int place = 0;
  while (place < tensor.rank() && widest_stride(place) > widest_stride(tensor.rank() + cut)) ++place;
  return place;
}

bool may_be_split(const Tensor& tensor) {
  return tensor->kind == TensorKind::kReduce && !has_own_schedule(tensor) && bounding_axes(tensor->axes) == 0;
}

Index length_of(const Tensor& reduction) { return element_count(extents_of(reduced_axes(reduction))); }

bool is_open_float_sum(const Tensor& tensor) {
  return may_be_split(tensor) && tensor->fold == Op::kAdd && tensor.type() == DType::kF32 &&
         !length_of(tensor).is_constant();
}

// Nothing bounds the number of blocks of an open length, so they are summed exactly enough for any.
Tensor sum_of_blocks(const Tensor& total) {
  if (!is_open_float_sum(total)) return total;
  const Tensor wide = reduce(
      Op::kAdd, total.shape(), extents_of(reduced_axes(total)),
      [&](const Indices& i, const Indices& blocks) { return cast(DType::kF64, body_at(total, joined({i, blocks}))); });
  return map(total.shape(), [&](const Indices& i) { return cast(DType::kF32, wide(i)); });
}

Tensor split(const Tensor& original, const Machine& machine, int levels_left) {
  if (!may_be_split(original)) return original;
  const Index length = length_of(original);
  int64_t block = block_size(original, machine);
  // A loop that is planned for a short example is not unrolled, and so has fewer accumulators.
  if (block == kBlockAlongVectors && !length.is_constant() && typical(length) < block / 4) block /= 4;
  // An open length that gives a fixed number of results is where the tensor will grow.
  const bool may_grow =
      levels_left == kMostLevels && !length.is_constant() &&
      (element_count(original.shape()).is_constant() || (!machine.may_limit_sizes && is_open_float_sum(original)));
  if (levels_left == 0 || (typical(length) <= 2 * block && !may_grow))
    return levels_left == kMostLevels ? original : sum_of_blocks(original);

  // Axes before the cut one go whole into the partial results, and those after it stay whole in each block.
  const Tensor tensor = merge_reduced_axes(original);
  const Shape extents = extents_of(reduced_axes(tensor));
  int cut = static_cast<int>(extents.size()) - 1;
  int64_t inside = 1;
  while (cut > 0 && extents[cut].is_constant() && inside * typical(extents[cut]) <= block)
    inside *= typical(extents[cut--]);
  const int64_t step = std::max<int64_t>(block / inside, 1);
  const Shape blocks = joined({part(extents, 0, cut), {ceil_div(extents[cut], step)}});

  const int place = block_axis_place(tensor, cut);
  const Shape shape = joined({part(tensor.shape(), 0, place), blocks, tail(tensor.shape(), place)});
  const Index start = axes_of(shape)[place + cut] * step;
  Shape within(extents.begin() + cut, extents.end());
  within[0] = min(step, extents[cut] - start);
  const Tensor partial = reduce(tensor->fold, shape, within, [&](Indices position, const Indices& reduced) {
    const auto first_block_axis = position.begin() + place;
    std::rotate(first_block_axis, first_block_axis + std::ssize(blocks), position.end());
    position.back() = start + reduced[0];
    return body_at(tensor, joined({position, tail(reduced, 1)}));
  });
  const Tensor total = reduce(tensor->fold, tensor.shape(), blocks, [&](const Indices& i, const Indices& reduced) {
    return partial(joined({part(i, 0, place), reduced, tail(i, place)}));
  });
  return split(total, machine, levels_left - 1);
}

}  // namespace

Graph split_reductions(const Graph& graph, const Machine& machine) {
  return rewrite_tensors(graph,
                         [&](const Tensor& tensor, const Tensor&) { return split(tensor, machine, kMostLevels); });
}

Indices limits_of_whole_sums(const Graph& graph, const Machine& machine) {
  Indices limits;
  HashSet known;
  for (const Tensor& tensor : tensors_in_order(graph)) {
    if (!is_open_float_sum(tensor)) continue;
    const Index length = length_of(tensor);
    const Index limit = std::max({2 * block_size(tensor, machine), kMostTermsOfALane, example(length)}) - length;
    if (known.insert(Hash::of(limit))) limits.push_back(limit);
  }
  return limits;
}

}  // namespace xlalite::rewrite
