#include <algorithm>

#include "base/error.h"
#include "gpu/passes.h"
#include "ir/gpu_geometry.h"
#include "ir/verify.h"

namespace xlalite::gpu {
namespace {

using namespace ir;
using schedule::Scheduled;

Scheduled schedule_top_k(const Tensor& places) {
  constexpr int64_t kLongestRowOfAWarp = 1024;
  const Tensor& sizes = places->operands[2];
  Scheduled result{.kernel = {}, .arguments = {places->operands[0], sizes, places}};
  result.kernel.arguments = 3;
  result.kernel.grid = axes_of({places.dim(0)});
  result.kernel.routine = {places->routine, places->operands[0].type()};
  result.kernel.team = schedule::typical(sizes->sizes.at(0)) <= kLongestRowOfAWarp ? ir::kWarp : kBlock;
  return result;
}

class GroupScheduler {
 public:
  explicit GroupScheduler(const schedule::Fusion& fusion) : fusion_(fusion), teams_(teams_for(fusion).value()) {}

  Scheduled run() {
    assign_buffers();
    Kernel& kernel = result_.kernel;
    if (teams_.size == 1) {
      const schedule::FlatNest nest = flatten(fusion_.nests[0]);
      if (!schedule_transpose(nest, kernel)) schedule_by_threads(nest, kernel);
    } else {
      kernel.team = teams_.size;
      kernel.grid = part(fusion_.nests[0][0]->axes, 0, teams_.depth);
      for (const schedule::Nest& nest : fusion_.nests)
        std::ranges::move(share_in_team(flatten(nest), kernel), std::back_inserter(kernel.body));
    }
    verify(kernel);
    return std::move(result_);
  }

 private:
  void assign_buffers() {
    HashSet members;
    for (const schedule::Nest& nest : fusion_.nests) {
      for (const Tensor& tensor : nest) members.insert(tensor.hash());
    }
    const auto add_buffer = [&](const Tensor& tensor, const Shape& shape) {
      return buffers_
          .try_emplace(tensor.hash(), input(static_cast<int>(buffers_.size()), tensor.type(), {element_count(shape)}))
          .second;
    };
    for (const Tensor& operand : operands_of(fusion_)) {
      if (!members.contains(operand.hash()) && add_buffer(operand, operand.shape()))
        result_.arguments.push_back(operand);
    }
    for (const Tensor& result : fusion_.results) add_buffer(result_.arguments.emplace_back(result), result.shape());
    result_.kernel.arguments = static_cast<int>(result_.arguments.size());
    for (const Tensor& tensor : kept_on_chip(fusion_)) {
      const Shape row = tail(tensor.shape(), teams_.depth);
      add_buffer(tensor, row);
      result_.kernel.scratch_bytes.push_back(element_count(row) * size_of(tensor.type()));
    }
  }

  Place place_of(const Tensor& tensor, const Indices& position) const {
    const Tensor& buffer = buffers_.at(tensor.hash());
    const int first = buffer->id < result_.kernel.arguments ? 0 : teams_.depth;
    return {buffer, flat_offset(tail(position, first), tail(tensor.shape(), first))};
  }

  schedule::FlatNest flatten(const schedule::Nest& nest) const {
    const auto is_stored = [&](const Tensor& tensor) { return buffers_.contains(tensor.hash()); };
    return {nest[0]->axes, std::ranges::min(nest, {}, &Tensor::rank).rank(),
            schedule::assignments_of(nest, nest[0]->axes, std::bind_front(&GroupScheduler::place_of, this), is_stored)};
  }

  const schedule::Fusion& fusion_;
  Teams teams_;
  HashMap<Tensor> buffers_;
  Scheduled result_;
};

}  // namespace

Scheduled schedule(const schedule::Fusion& fusion) {
  const Tensor& first = fusion.nests[0][0];
  if (first->kind == TensorKind::kCall && first->routine == Routine::kTopK) return schedule_top_k(first);
  if (!first->has_free_loops()) throw Unsupported("on a GPU there are no scans and no scatters");
  return GroupScheduler(fusion).run();
}

}  // namespace xlalite::gpu
