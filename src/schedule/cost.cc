#include "schedule/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "ir/rewrite.h"
#include "schedule/rare_sum.h"

namespace xlalite::schedule {
namespace {

using namespace ir;
using Kind = Access::Kind;

Access access_of(Kind kind, const Index& offset, const Indices& axes) {
  Access access{kind, {}};
  for (const Index& axis : axes) {
    const std::optional<Index> stride = stride_along(offset, axis);
    // The only unknown stride with a fast path is that of a possible broadcast, which is 0 or 1.
    access.strides.push_back(stride && !stride->reads_data() ? typical(*stride) : Access::kIrregular);
  }
  return access;
}

double access_cycles(const Access& access, const VectorChoice& choice, int lanes, const Costs& costs) {
  const int64_t stride = access.strides[choice.axis];
  if (stride == Access::kIrregular) return costs.irregular_lane * lanes;
  if (access.kind == Kind::kIndex || stride == 0) return 0;
  const bool writes = access.kind != Kind::kLoad;
  if (stride == 1) return writes ? costs.store : costs.load;
  if (stride == -1 && !writes) return costs.shuffled_load;
  const bool in_block = choice.jam_axis >= 0 && access.strides[choice.jam_axis] == choice.parts;
  const int block = choice.jam * choice.parts;
  if (in_block && (stride == block || (!writes && block == kWidestShuffle))) return costs.transposed;
  if (writes && stride == choice.parts && access.strides.back() == 1) return costs.transposed;
  if (!writes && stride > 0 && stride <= kWidestShuffle) return costs.shuffled_load * static_cast<double>(stride);
  return (writes ? costs.scattered_lane : costs.gathered_lane) * lanes;
}

double points_in(const Profile& profile, int loops) {
  double count = 1;
  for (int axis = 0; axis < loops; ++axis) count *= static_cast<double>(profile.extents[axis]);
  return count;
}

double vector_cycles(const Profile& profile, const VectorChoice& choice, int lanes, const Costs& costs) {
  const auto loops = static_cast<int>(profile.extents.size());
  const auto extent = static_cast<double>(std::max<int64_t>(profile.extents[choice.axis], 1));
  const double vectors = std::ceil(extent / lanes);
  const double results = points_in(profile, profile.spatial);
  const bool folds_lanes = choice.axis >= profile.spatial;
  // The copies of a jammed last loop compute what they share once.
  const double spared = choice.jam_axis == loops - 1 ? profile.shared_operations * (1 - 1.0 / choice.jam) : 0;
  double per_vector = (profile.operations - spared) * costs.operation;
  double once = folds_lanes ? results * costs.lane_fold : 0;
  for (const Access& access : profile.accesses) {
    const double cycles = access_cycles(access, choice, lanes, costs);
    if (access.kind == Kind::kResult) {
      once += results / extent * vectors * cycles;
    } else {
      per_vector += cycles;
    }
  }
  const double masked_tail = std::fmod(extent, lanes) == 0 ? 0 : costs.masked_tail;
  const double entries = points_in(profile, loops) / extent;
  const bool reduces_inside = !folds_lanes && profile.spatial < loops;
  return once + entries * (vectors * per_vector + masked_tail + (reduces_inside ? 0 : costs.loop));
}

}  // namespace

int64_t typical(const Index& index) {
  static constexpr int64_t kLeastOpenSize = 16;
  const auto grown = [](const Atom& atom) {
    const bool is_size = atom.kind == Atom::Kind::kSize || atom.kind == Atom::Kind::kCount;
    return is_size ? std::max(atom.example, kLeastOpenSize) : atom.example;
  };
  try {
    const int64_t value = evaluate(index, grown);
    return value > 0 ? value : example(index);
  } catch (const Unsupported&) {  // It has overflowed.
    return example(index);
  }
}

Shape loops_of(const Tensor& tensor) {
  if (tensor->kind == TensorKind::kCall) return tensor->operands[0].shape();
  if (rare_sum_of(tensor)) return tensor.shape();
  return extents_of(std::span(tensor->axes).subspan(tensor->kind == TensorKind::kScatter ? 1 : 0));
}

double iterations_of(const Tensor& tensor) {
  double count = 1;
  for (const Index& extent : loops_of(tensor)) count *= static_cast<double>(typical(extent));
  return count;
}

Machine machine_for(const Graph& graph, Machine machine, bool is_in_loop) {
  double vectors = 0;
  for (const Tensor& tensor : tensors_in_order(graph))
    vectors += tensor->is_computed() ? iterations_of(tensor) * size_of(tensor.type()) / machine.vector_bytes : 0;
  if (is_in_loop || vectors > 10 * machine.costs.thread) machine.costs.thread = machine.costs.awake_thread;
  if (is_in_loop) machine.costs.team = 0;
  machine.repeats = is_in_loop;
  return machine;
}

bool stays_in_cache(const Tensor& tensor, const Machine& machine) {
  return machine.repeats && tensor->varies != Varies::kWithCalls &&
         bytes_of(tensor) <= static_cast<double>(machine.l2_bytes) / 2;
}

double bytes_of(const Tensor& tensor) {
  return static_cast<double>(typical(element_count(tensor.shape()))) * size_of(tensor.type());
}

Profile profile_of(const Indices& axes, int spatial, const std::vector<Expr>& values, const Indices& stores,
                   const Indices& results) {
  Profile profile{.extents = {}, .spatial = spatial, .accesses = {}, .operations = cost_of(values)};
  for (const Index& extent : extents_of(axes)) {
    profile.extents.push_back(typical(extent));
    if (extent.axes() != 0) profile.accesses.push_back(access_of(Kind::kBound, extent, axes));
  }
  std::vector<Expr> shared;
  for (const Expr& node : nodes_in(values)) {
    if (!axes.empty() && (node->axes & axes.back().axes()) == 0) shared.push_back(node);
    if (node->op == Op::kLoad) {
      profile.accesses.push_back(access_of(Kind::kLoad, flat_offset(node->indices, node->source.shape()), axes));
    } else if (!node->indices.empty()) {
      profile.accesses.push_back(access_of(Kind::kIndex, node->indices[0], axes));
    }
    if (node.type() == DType::kF64) profile.element_bytes = 8;
  }
  profile.shared_operations = cost_of(shared);
  for (const Expr& value : values) profile.element_bytes = std::max(profile.element_bytes, size_of(value.type()));
  for (const Index& offset : stores) profile.accesses.push_back(access_of(Kind::kStore, offset, axes));
  for (const Index& offset : results) profile.accesses.push_back(access_of(Kind::kResult, offset, axes));
  return profile;
}

Profile profile_of(const Tensor& tensor) {
  if (const std::optional<RareSum> rare = rare_sum_of(tensor)) {
    const Indices axes = part(tensor->axes, 0, tensor.rank());
    return profile_of(axes, tensor.rank(), {rare->usual}, {flat_offset(axes, tensor.shape())}, {});
  }
  const std::vector<int> branching = branching_axes(tensor->axes, {tensor->body});
  Indices written;
  std::vector<Expr> values;
  for (const Indices& position : unrolled_positions(tensor->axes, branching)) {
    written.push_back(flat_offset(position, tensor.shape()));
    values.push_back(body_at(tensor, position));
  }
  const bool reduces = tensor->kind == TensorKind::kReduce;
  Profile profile =
      profile_of(tensor->axes, tensor.rank(), values, reduces ? Indices() : written, reduces ? written : Indices());
  for (const int place : branching) profile.extents[place] = 1;
  return profile;
}

AxisSet bounding_axes(const Indices& axes) {
  AxisSet bounding = 0;
  for (const Index& extent : extents_of(axes)) bounding |= extent.axes();
  return bounding;
}

std::vector<int> branching_axes(const Indices& axes, const std::vector<Expr>& values) {
  constexpr int64_t kLongest = 8;
  constexpr int64_t kMostCopies = 16;
  AxisSet choosing = 0;
  for (const Expr& node : nodes_in(values)) {
    if (chooses_piece(node) && std::has_single_bit(node->operands[0]->axes)) choosing |= node->operands[0]->axes;
  }
  choosing &= ~bounding_axes(axes);
  std::vector<int> places;
  int64_t copies = 1;
  for (int place = 0; place + 1 < std::ssize(axes) && choosing != 0; ++place) {
    const Index& extent = axes[place].as_atom()->extent();
    if ((axes[place].axes() & choosing) == 0 || !extent.is_constant() || extent.constant_term() > kLongest ||
        extent == 0)
      continue;
    copies *= extent.constant_term();
    if (copies > kMostCopies) break;
    places.push_back(place);
  }
  return places;
}

std::vector<Indices> unrolled_positions(const Indices& axes, const std::vector<int>& places) {
  std::vector<Indices> positions = {axes};
  for (const int place : places) {
    for (Indices& position : std::exchange(positions, {})) {
      for (int64_t step = 0; step < axes[place].as_atom()->extent().constant_term(); ++step) {
        position[place] = step;
        positions.push_back(position);
      }
    }
  }
  return positions;
}

Profile inner_part(Profile profile, int first, int64_t tile) {
  profile.extents[first] = tile;
  if (tile == 1) ++first;
  const auto drop_outer = [&](std::vector<int64_t>& loops) { loops.erase(loops.begin(), loops.begin() + first); };
  drop_outer(profile.extents);
  for (Access& access : profile.accesses) drop_outer(access.strides);
  profile.spatial -= first;
  return profile;
}

bool walked_as_one(const Index& outer, const Index& inner, const std::vector<Expr>& values, Indices offsets) {
  const Index& extent = inner.as_atom()->extent();
  if ((extent.axes() & outer.axes()) != 0) return false;
  for (const Expr& node : nodes_in(values)) {
    if (node->indices.empty()) continue;
    offsets.push_back(node->op == Op::kLoad ? flat_offset(node->indices, node->source.shape()) : node->indices[0]);
  }
  return std::ranges::all_of(offsets, [&](const Index& offset) {
    const std::optional<Index> stride = stride_along(offset, inner);
    return stride && stride_along(offset, outer) == *stride * extent;
  });
}

Profile collapsed(Profile profile) {
  for (auto inner = std::ssize(profile.extents) - 1; inner > 0; --inner) {
    const auto walks_as_one = [&](const Access& access) {
      const int64_t stride = access.strides[inner];
      return stride != Access::kIrregular && access.strides[inner - 1] == stride * profile.extents[inner];
    };
    if (inner == profile.spatial || !std::ranges::all_of(profile.accesses, walks_as_one)) continue;
    profile.extents[inner] *= profile.extents[inner - 1];
    profile.extents.erase(profile.extents.begin() + inner - 1);
    for (Access& access : profile.accesses) access.strides.erase(access.strides.begin() + inner - 1);
    if (inner < profile.spatial) --profile.spatial;
  }
  return profile;
}

int lanes_of(const Profile& profile, int axis, const Machine& machine) {
  const int widest = machine.vector_bytes / profile.element_bytes;
  const int64_t extent = axis < 0 ? widest : profile.extents[axis];
  return extent < widest && (extent == 4 || extent == 8) ? static_cast<int>(extent) : widest;
}

VectorChoice choose_vector_axis(const Profile& profile, const Machine& machine) {
  const auto loops = static_cast<int>(profile.extents.size());
  const Costs& costs = machine.costs;
  double per_element = profile.operations * costs.operation + static_cast<double>(profile.accesses.size());
  if (profile.spatial < loops) per_element = std::max(per_element, costs.latency);
  VectorChoice best{.cycles = points_in(profile, loops) * per_element};

  const auto consider = [&](VectorChoice choice) {
    const auto varies_a_bound = [&](const Access& access) {
      return access.kind == Kind::kBound &&
             (access.strides[choice.axis] != 0 || (choice.jam > 1 && access.strides[choice.jam_axis] != 0));
    };
    if (std::ranges::any_of(profile.accesses, varies_a_bound)) return;
    choice.cycles = vector_cycles(profile, choice, lanes_of(profile, choice.axis, machine), costs);
    // Unrolling costs compile time, so it must clearly win.
    if (choice.cycles < best.cycles * (choice.jam > 1 ? 0.8 : 1)) best = choice;
  };
  for (int axis = loops - 1; axis >= 0; --axis) consider({.axis = axis});
  constexpr int kMostJammedOperations = 800;
  for (int jam_axis = 0; jam_axis < profile.spatial; ++jam_axis) {
    const auto jam = static_cast<int>(std::min<int64_t>(profile.extents[jam_axis], kWidestShuffle));
    if (jam < 2 || jam * profile.operations > kMostJammedOperations) continue;
    for (int axis = loops - 1; axis >= 0; --axis) {
      if (axis != jam_axis) consider({.axis = axis, .jam_axis = jam_axis, .jam = jam});
    }
  }
  if (loops >= 3 && profile.spatial == loops && profile.extents.back() == 2 &&
      kWidestShuffle * profile.operations <= kMostJammedOperations) {
    for (int jam_axis = 0; jam_axis < loops - 2; ++jam_axis) {
      if (profile.extents[jam_axis] >= kWidestShuffle / 2)
        consider({.axis = loops - 2, .jam_axis = jam_axis, .jam = kWidestShuffle / 2, .parts = 2});
    }
  }
  return best;
}

}  // namespace xlalite::schedule
