#include "schedule/schedule.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/rewrite.h"
#include "ir/verify.h"
#include "schedule/cost.h"
#include "schedule/live_part.h"
#include "schedule/rare_sum.h"
#include "schedule/skinny_product.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

// The part of an axis that one task covers.
struct Window {
  Index start;
  Index extent;
  Index room;  // The most that the extent can be.
};

// The epilogue that may overwrite a product. Its stores then drain while the micro-kernel computes.
Tensor successor_of(const Tensor& product, const Fusion& fusion) {
  std::vector<Tensor> readers;
  for (const Nest& nest : fusion.nests) {
    std::ranges::copy_if(nest, std::back_inserter(readers),
                         [&](const Tensor& tensor) { return std::ranges::count(tensor->operands, product) > 0; });
  }
  if (readers.size() != 1 || readers[0].type() != product.type() || !reads_in_place(readers[0], product)) return {};
  if (std::ranges::count(fusion.overwrites, readers[0], &std::pair<Tensor, int>::first) > 0) return {};
  // Of two products, only one can have the place.
  const std::vector<Tensor>& operands = readers[0]->operands;
  const auto first = std::ranges::find_if(operands, [&](const Tensor& operand) {
    return product_of(operand) &&
           std::ranges::any_of(fusion.nests, [&](const Nest& nest) { return nest[0] == operand; });
  });
  return first != operands.end() && *first == product ? readers[0] : Tensor();
}

// The rare sum that may overwrite its usual values, since nothing reads those after it. It then has nothing to copy.
Tensor mender_of(const Tensor& usual, const Fusion& fusion) {
  const auto reads_it = [&](const Tensor& tensor) { return std::ranges::count(tensor->operands, usual) > 0; };
  const auto last = std::find_if(fusion.nests.rbegin(), fusion.nests.rend(),
                                 [&](const Nest& nest) { return std::ranges::any_of(nest, reads_it); });
  const Tensor& reader = last->front();
  const std::optional<RareSum> sum = rare_sum_of(reader);
  const auto is_of_usual = [&](const Expr& read) { return read->source == usual; };
  const bool is_in_place =
      sum && reader.shape() == usual.shape() && sum->usual == usual(part(reader->axes, 0, reader.rank()));
  return is_in_place && std::ranges::none_of(loads_in(sum->term), is_of_usual) ? reader : Tensor();
}

class Scheduler {
 public:
  Scheduler(const Fusion& fusion, const Machine& machine)
      : fusion_(fusion), machine_(machine), depth_(fusion.tiling.depth) {}

  Scheduled run() {
    make_grid();
    assign_buffers();
    for (const Nest& nest : fusion_.nests) {
      const std::optional<Product> product = product_of(nest[0]);
      const Buffers buffers{std::bind_front(&Scheduler::place_of, this),
                            std::bind_front(&Scheduler::add_scratch, this)};
      Block block;
      if (is_skinny_product(nest[0])) {
        block = schedule_skinny_product(nest[0], loops_of_task(nest[0]->axes), buffers, kernel().grid, machine_);
      } else if (rare_sum_of(nest[0])) {
        block = schedule_rare_sum(flatten(nest), kernel().grid, machine_);
      } else if (product) {
        block = schedule_product(*product, loops_of_task(nest[0]->axes), buffers, machine_);
      } else {
        const FlatNest flat = flatten(nest);
        std::optional<Block> live_part = schedule_live_part(flat, kernel().grid, machine_);
        block = live_part ? *std::move(live_part) : vectorize(flat, kernel().grid, machine_);
      }
      std::ranges::move(block, std::back_inserter(kernel().body));
    }
    verify(kernel());
    return std::move(result_);
  }

 private:
  Kernel& kernel() { return result_.kernel; }

  // Threads take neighbouring tasks. Where a product's right operand is the larger, they share it out by strips.
  bool strips_come_first() const {
    double balance = 0;
    for (const Nest& nest : fusion_.nests) {
      if (const std::optional<Product> product = product_of(nest[0]))
        balance += bytes_of(product->right->source) - bytes_of(product->left->source);
    }
    return balance > 0;
  }

  void make_grid() {
    const Tiling& tiling = fusion_.tiling;
    const Shape& shape = fusion_.nests[0][0].shape();
    const auto cut = [&](int axis, int64_t step) {
      const Index pieces = ceil_div(shape[axis], step);
      kernel().grid.push_back(Index::axis(static_cast<int>(kernel().grid.size()), pieces));
      const Index start = pieces == 1 ? 0 : kernel().grid.back() * step;
      windows_[axis] = {start, step == 1 ? 1 : min(step, shape[axis] - start), step};
    };
    const bool has_strips = tiling.strip_axis != Tiling::kNoAxis;
    const bool is_first = has_strips && strips_come_first();
    if (is_first) cut(tiling.strip_axis, tiling.strip);
    for (int axis = 0; axis < depth_; ++axis) cut(axis, axis + 1 < depth_ ? 1 : tiling.tile);
    if (has_strips && !is_first) cut(tiling.strip_axis, tiling.strip);
  }

  void assign_buffers() {
    HashMap<const Nest*> homes;
    std::vector<Tensor> read_later;
    for (const Nest& nest : fusion_.nests) {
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
    for (const Tensor& result : fusion_.results) add_argument(result);
    kernel().arguments = static_cast<int>(result_.arguments.size());
    for (const Tensor& tensor : read_later | std::views::reverse) {
      if (buffers_.contains(tensor.hash())) continue;
      const Tensor mender = mender_of(tensor, fusion_);
      const Tensor successor = mender ? mender : successor_of(tensor, fusion_);
      buffers_[tensor.hash()] = successor && buffers_.contains(successor.hash())
                                    ? buffers_.at(successor.hash())
                                    : add_scratch(tensor.type(), element_count(scratch_shape(tensor)));
    }
  }

  void add_argument(const Tensor& tensor) {
    if (buffers_.contains(tensor.hash())) return;
    buffers_[tensor.hash()] =
        input(static_cast<int>(result_.arguments.size()), tensor.type(), {element_count(tensor.shape())});
    result_.arguments.push_back(tensor);
  }

  Shape scratch_shape(const Tensor& tensor) const {
    Shape shape = tensor.shape();
    for (const auto& [axis, window] : windows_) shape[axis] = window.room;
    return shape;
  }

  Tensor add_scratch(DType type, const Index& count) {
    kernel().scratch_bytes.push_back(count * size_of(type));
    return input(kernel().buffer_count() - 1, type, {count});
  }

  Place place_of(const Tensor& tensor, Indices position) const {
    const Tensor& buffer = buffers_.at(tensor.hash());
    if (buffer->id < result_.kernel.arguments) return {buffer, flat_offset(position, tensor.shape())};
    for (const auto& [axis, window] : windows_) position[axis] = position[axis] - window.start;
    return {buffer, flat_offset(position, scratch_shape(tensor))};
  }

  // In a kernel of several nests, memory would rest while this one computes.
  const Nest* busiest_nest() const {
    const auto work = [](const Nest& nest) {
      std::vector<Expr> bodies;
      for (const Tensor& tensor : nest) bodies.push_back(tensor->body);
      return iterations_of(nest[0]) * cost_of(bodies);
    };
    return fusion_.nests.size() > 1 && depth_ > 0 && windows_.size() == static_cast<size_t>(depth_)
               ? &*std::ranges::max_element(fusion_.nests, {}, work)
               : nullptr;
  }

  // The large tensors that other nests read in order: this tile of later nests, and the next tile of earlier ones.
  std::vector<Prefetch> prefetches_for(const Nest& busiest, const Indices& position) const {
    const Shape domain = extents_of(busiest[0]->axes);
    const Index tile_elements = fusion_.tiling.tile * element_count(std::span(domain).subspan(depth_));
    std::vector<Prefetch> prefetches;
    HashSet seen;
    for (const Nest& nest : fusion_.nests) {
      const auto add = [&](const Tensor& tensor, bool is_written) {
        const auto buffer = buffers_.find(tensor.hash());
        if (buffer == buffers_.end() || buffer->second->id >= result_.kernel.arguments || !seen.insert(tensor.hash()))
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

  TaskLoops loops_of_task(const Indices& axes) const {
    constexpr int kFirstId = 2;  // The grid has at most one axis more than the leading ones.
    TaskLoops task;
    for (int k = 0; k < std::ssize(axes); ++k) {
      const Index whole =
          Rewriter({.leaf = replacing(std::span(axes).first(k), task.position)})(axes[k].as_atom()->extent());
      const Window window = windows_.contains(k) ? windows_.at(k) : Window{0, whole, whole};
      task.loops.push_back(Index::axis(k + kFirstId, window.extent));
      task.position.push_back(window.start + (window.extent == 1 ? 0 : task.loops.back()));
      task.room.push_back(window.room);
    }
    return task;
  }

  // The nest for one point of the grid, over flat buffers.
  FlatNest flatten(const Nest& nest) {
    const Indices& axes = nest[0]->axes;
    const int spatial = std::ranges::min(nest, {}, &Tensor::rank).rank();
    const auto [loops, position, room] = loops_of_task(axes);
    FlatNest flat;
    for (int k = 0; k < std::ssize(axes); ++k) {
      if (loops[k].as_atom()->extent() == 1 && k < spatial) continue;
      flat.axes.push_back(loops[k]);
      if (k < spatial) ++flat.spatial;
    }

    const auto is_stored = [&](const Tensor& tensor) { return buffers_.contains(tensor.hash()); };
    flat.assignments = assignments_of(nest, position, std::bind_front(&Scheduler::place_of, this), is_stored);
    if (&nest == busiest_nest()) flat.prefetches = prefetches_for(nest, position);
    return flat;
  }

  const Fusion& fusion_;
  const Machine& machine_;
  int depth_;
  std::map<int, Window> windows_;  // For each axis that the grid cuts.
  HashMap<Tensor> buffers_;
  Scheduled result_;
};

}  // namespace

Rewriter Buffers::flattening(const Indices& axes, const Indices& position) const {
  const auto flat_load = [this](const Tensor& source, const Indices& at, const Expr& guard) {
    const Place place = place_of(source, at);
    return load(place.buffer, {place.offset}, guard);
  };
  return Rewriter({.leaf = replacing(axes, position), .load = flat_load});
}

std::vector<Assignment> assignments_of(const Nest& nest, const Indices& position,
                                       const std::function<Place(const Tensor&, const Indices&)>& place_of,
                                       const std::function<bool(const Tensor&)>& is_stored) {
  HashMap<Expr> in_registers;
  const auto read = [&](const Tensor& source, const Indices& at, const Expr& guard) {
    if (in_registers.contains(source.hash())) return in_registers.at(source.hash());
    const Place place = place_of(source, at);
    return load(place.buffer, {place.offset}, guard);
  };
  Rewriter to_flat({.leaf = replacing(nest[0]->axes, position), .load = read});
  std::vector<Assignment> assignments;
  for (const Tensor& tensor : nest) {
    const Expr value = in_registers[tensor.hash()] = to_flat(tensor->body);
    if (!is_stored(tensor)) continue;
    const bool folds = tensor->kind == TensorKind::kReduce;
    assignments.push_back({place_of(tensor, part(position, 0, tensor.rank())), value,
                           folds ? std::optional(tensor->fold) : std::nullopt});
  }
  return assignments;
}

Scheduled schedule_loops(const Fusion& fusion, const Machine& machine) { return Scheduler(fusion, machine).run(); }

}  // namespace xlalite::schedule
