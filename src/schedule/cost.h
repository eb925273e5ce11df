// Estimates of time, in cycles, from the example's sizes. They steer choices and are never reported.
#pragma once

#include <vector>

#include "ir/loop.h"
#include "ir/machine.h"

namespace xlalite::schedule {

// The value to plan for, with every axis at 0. A size that is open counts as at least a vector, since a program that
// was planned for a small example goes on to meet large tensors.
int64_t typical(const ir::Index& index);

inline int64_t divided_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How often the body of a tensor is evaluated.
ir::Shape loops_of(const ir::Tensor& tensor);
double iterations_of(const ir::Tensor& tensor);
double bytes_of(const ir::Tensor& tensor);

// Helpers stay awake through a long program or a loop, so that much smaller kernels are worth sharing there.
ir::Machine machine_for(const ir::Graph& graph, ir::Machine machine, bool is_in_loop);
// Whether it is a weight that each core keeps in its second-level cache from one iteration to the next.
bool stays_in_cache(const ir::Tensor& tensor, const ir::Machine& machine);

// A memory access, a use of an index as a value, or the bound of an inner loop, with its step along each loop.
struct Access {
  enum class Kind : uint8_t { kLoad, kStore, kResult, kIndex, kBound };
  static constexpr int64_t kIrregular = INT64_MIN;

  Kind kind;
  std::vector<int64_t> strides;
};

// What the cost of a loop nest depends on. The first `spatial` loops are not reduced.
struct Profile {
  std::vector<int64_t> extents;
  int spatial = 0;
  std::vector<Access> accesses;
  int operations = 0;
  // Those of them that are the same all along the last loop, as a pixel's are for its channels.
  int shared_operations = 0;
  int element_bytes = 4;  // Of the widest value.
};

// `stores` and `results` are the offsets that are written in each iteration, and once for each reduction.
Profile profile_of(const ir::Indices& axes, int spatial, const std::vector<ir::Expr>& values, const ir::Indices& stores,
                   const ir::Indices& results);
Profile profile_of(const ir::Tensor& tensor);

// The axes that the extent of another depends on.
ir::AxisSet bounding_axes(const ir::Indices& axes);

// The places of the short outer axes by which `values` choose between pieces. Those loops are unrolled: the choices
// vanish, and the pieces share their loads.
std::vector<int> branching_axes(const ir::Indices& axes, const std::vector<ir::Expr>& values);
// All points of those axes, with every other axis as it is.
std::vector<ir::Indices> unrolled_positions(const ir::Indices& axes, const std::vector<int>& places);

// The loops from `first` on, where the first of them has only `tile` iterations.
Profile inner_part(Profile profile, int first, int64_t tile);

// Whether `values` and `offsets` depend on two axes only through outer * (the extent of inner) + inner.
bool walked_as_one(const ir::Index& outer, const ir::Index& inner, const std::vector<ir::Expr>& values,
                   ir::Indices offsets);

// Merges neighbouring loops that every access walks through as one.
Profile collapsed(Profile profile);

struct VectorChoice {
  int axis = -1;  // None: scalar code.
  // A spatial loop of which `jam` iterations are unrolled into the body, so that strided accesses cover whole blocks.
  int jam_axis = -1;
  int jam = 1;
  int parts = 1;  // A last loop of this length, such as that of a complex number's parts, is unrolled into each block.
  double cycles = 0;
  bool shares_loads = false;  // That is what the unrolled iterations do, and not cover blocks.
};

// For vectors along that loop. A short one gets a narrower vector if it fills that, since shuffles need whole vectors.
int lanes_of(const Profile& profile, int axis, const ir::Machine& machine);
VectorChoice choose_vector_axis(const Profile& profile, const ir::Machine& machine);

}  // namespace xlalite::schedule
