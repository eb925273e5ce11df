#include "passes/schedule.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/verify.h"
#include "passes/cost.h"
#include "passes/vectorize.h"

namespace xlalite::passes {
namespace {

using namespace ir;

class Scheduler {
 public:
  Scheduler(const Group& group, const Machine& machine)
      : group_(group), machine_(machine), depth_(group.tiling.depth) {}

  Scheduled run() {
    make_grid();
    assign_buffers();
    for (const Nest& nest : group_.nests) {
      std::ranges::move(vectorize(flatten(nest), kernel().grid, machine_), std::back_inserter(kernel().body));
    }
    verify(kernel());
    return std::move(result_);
  }

 private:
  Kernel& kernel() { return result_.kernel; }

  void make_grid() {
    if (depth_ == 0) return;
    const Shape& shape = group_.nests[0][0].shape();
    Shape extents(shape.begin(), shape.begin() + depth_);
    extents.back() = ceil_div(shape[depth_ - 1], group_.tiling.tile);
    kernel().grid = axes_of(extents);
    tile_start_ = extents.back() == 1 ? 0 : kernel().grid.back() * group_.tiling.tile;
    tile_extent_ = min(group_.tiling.tile, shape[depth_ - 1] - tile_start_);
  }

  void assign_buffers() {
    HashMap<const Nest*> homes;
    std::vector<Tensor> read_later;
    for (const Nest& nest : group_.nests) {
      for (const Tensor& tensor : nest) {
        for (const Tensor& operand : tensor->operands) {
          if (!homes.contains(operand.hash())) {
            add_argument(operand);
          } else if (homes.at(operand.hash()) != &nest) {
            read_later.push_back(operand);
          }
        }
        homes[tensor.hash()] = &nest;
      }
    }
    for (const Tensor& result : group_.results) add_argument(result);
    kernel().arguments = static_cast<int>(result_.arguments.size());
    for (const Tensor& tensor : read_later) {
      if (buffers_.contains(tensor.hash())) continue;
      const Index count = element_count(scratch_shape(tensor));
      buffers_[tensor.hash()] = input(kernel().buffer_count(), tensor.type(), {count});
      kernel().scratch_bytes.push_back(count * size_of(tensor.type()));
    }
  }

  void add_argument(const Tensor& tensor) {
    if (buffers_.contains(tensor.hash())) return;
    buffers_[tensor.hash()] =
        input(static_cast<int>(result_.arguments.size()), tensor.type(), {element_count(tensor.shape())});
    result_.arguments.push_back(tensor);
  }

  Shape scratch_shape(const Tensor& tensor) const {
    if (depth_ == 0) return tensor.shape();
    Shape shape(tensor.shape().begin() + depth_ - 1, tensor.shape().end());
    shape[0] = group_.tiling.tile;
    return shape;
  }

  Place place_of(const Tensor& tensor, Indices position) {
    const Tensor& buffer = buffers_.at(tensor.hash());
    if (buffer->id < kernel().arguments || depth_ == 0) return {buffer, flat_offset(position, tensor.shape())};
    position[depth_ - 1] = position[depth_ - 1] - tile_start_;
    return {buffer, flat_offset(std::span(position).subspan(depth_ - 1), scratch_shape(tensor))};
  }

  // In a kernel of several nests, memory would rest while this one computes.
  const Nest* busiest_nest() const {
    const auto work = [](const Nest& nest) {
      std::vector<Expr> bodies;
      for (const Tensor& tensor : nest) bodies.push_back(tensor->body);
      return iterations_of(nest[0]) * cost_of(bodies);
    };
    return group_.nests.size() > 1 && depth_ > 0 ? &*std::ranges::max_element(group_.nests, {}, work) : nullptr;
  }

  // The large tensors that other nests stream through: this tile of later nests, and the next tile of earlier ones.
  std::vector<Prefetch> prefetches_for(const Nest& busiest, const Indices& position) const {
    const Shape domain = extents_of(busiest[0]->axes);
    const Index tile_elements = group_.tiling.tile * element_count(std::span(domain).subspan(depth_));
    std::vector<Prefetch> prefetches;
    HashSet seen;
    for (const Nest& nest : group_.nests) {
      const auto add = [&](const Tensor& tensor, bool is_written) {
        const auto buffer = buffers_.find(tensor.hash());
        if (buffer == buffers_.end() || buffer->second->id >= result_.kernel.arguments ||
            !seen.insert(tensor.hash()).second)
          return;
        if (&nest == &busiest || tensor.shape() != domain || bytes_of(tensor) <= static_cast<double>(machine_.l2_bytes))
          return;
        prefetches.push_back(
            {{buffer->second, flat_offset(position, domain) + (&nest < &busiest ? tile_elements : 0)}, is_written});
      };
      for (const Tensor& tensor : nest) {
        for (const Tensor& operand : tensor->operands) add(operand, false);
        add(tensor, true);
      }
    }
    return prefetches;
  }

  // The nest for one point of the grid, over flat buffers.
  FlatNest flatten(const Nest& nest) {
    const Indices& axes = nest[0]->axes;
    const int spatial = std::ranges::min(nest, {}, &Tensor::rank).rank();
    FlatNest flat;
    Indices position;
    for (int k = 0; k < std::ssize(axes); ++k) {
      if (k < depth_ - 1) {
        position.push_back(kernel().grid[k]);
        continue;
      }
      const bool is_tiled = k == depth_ - 1;
      const Index& own_extent = axes[k].as_atom()->extent();
      const Index extent =
          is_tiled ? tile_extent_ : Rewriter({.leaf = replacing(std::span(axes).first(k), position)})(own_extent);
      position.push_back(is_tiled ? tile_start_ : 0);
      if (extent == 1 && k < spatial) continue;
      flat.axes.push_back(Index::axis(k + 1, extent));
      position.back() = position.back() + flat.axes.back();
      if (k < spatial) ++flat.spatial;
    }

    HashMap<Expr> in_registers;
    const auto read = [&](const Tensor& source, const Indices& at, const Expr& guard) {
      if (in_registers.contains(source.hash())) return in_registers.at(source.hash());
      const Place place = place_of(source, at);
      return load(place.buffer, {place.offset}, guard);
    };
    Rewriter to_flat({.leaf = replacing(axes, position), .load = read});
    for (const Tensor& tensor : nest) {
      const Expr value = in_registers[tensor.hash()] = to_flat(tensor->body);
      if (!buffers_.contains(tensor.hash())) continue;
      const Place target = place_of(tensor, Indices(position.begin(), position.begin() + tensor.rank()));
      const bool folds = tensor->kind == TensorKind::kReduce;
      flat.assignments.push_back({target, value, folds ? std::optional(tensor->fold) : std::nullopt});
    }
    if (&nest == busiest_nest()) flat.prefetches = prefetches_for(nest, position);
    return flat;
  }

  const Group& group_;
  const Machine& machine_;
  int depth_;
  Index tile_start_;
  Index tile_extent_;
  HashMap<Tensor> buffers_;
  Scheduled result_;
};

}  // namespace

Scheduled schedule(const Group& group, const Machine& machine) { return Scheduler(group, machine).run(); }

}  // namespace xlalite::passes
