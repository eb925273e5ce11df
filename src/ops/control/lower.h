// Lowers a cluster's function to a program of the tensor IR, for the sizes of an example call.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ir/program.h"
#include "ops/core/assumptions.h"
#include "ops/core/host_calls.h"

namespace xlalite::ops {

// The order in memory of a tensor's axes at a cluster's border, outermost first.
using Layout = std::function<std::vector<int>(DType type, int rank)>;
// TensorFlow's layout.
std::vector<int> row_major(DType type, int rank);

struct LowerOptions {
  bool fold_constants = true;
  Layout layout = row_major;
  bool is_for_gpu = false;
  // The function is one loop, which commits each iteration. Its lists come and go as runtime/loop_entry.h describes.
  bool is_resumable = false;
  const HostShapes* host_shapes = nullptr;
  // The program is an export's, and has no fallback. Code that TensorFlow would not run for these sizes is left out,
  // since it may be invalid for them.
  bool is_standalone = false;
  bool is_part = false;  // The function is only a part of a cluster, so some calls may not run it.
  bool is_for_rare_values = false;
  // If this is set, the lowering adds the message of each op that it cannot take, and goes on after that op.
  std::vector<std::string>* blockers = nullptr;
};

struct Lowered {
  ir::Program program;
  std::vector<ir::Shape> output_shapes;
  std::vector<DType> output_types;
  std::vector<int> written;  // As in runtime::Signature.
  std::vector<int> perhaps_sparse = {};
};

// src/compiler gives these attributes to a function with loops or branches before it is lowered.
//
// On each loop and branch: the places of the inputs that an iteration changes, or that are variables which it may
// write.
inline constexpr const char* kChangedInputs = "changed_inputs";
// On the same nodes: the places of the variables that it may gather from or scatter to.
inline constexpr const char* kSparseInputs = "sparse_inputs";
// Marks a node whose result sets a size or a place, although only a kernel can compute it.
inline constexpr const char* kIsData = "is_data";
// Marks an argument of a resumable loop that is a list, if each iteration only pops an item from it.
inline constexpr const char* kOnlyShrinks = "only_shrinks";
// Marks an argument that is a weight, if a loop of the same cluster reads it too.
inline constexpr const char* kIsWeightOfLoop = "is_weight_of_loop";

// Throws Unsupported if an op needs to know something that the program cannot, and InvalidInput where TensorFlow would
// fail too. Afterwards `assumptions` holds the guards, even after a failure.
Lowered lower(const graph::Graph& function, Assumptions& assumptions, const LowerOptions& options = {});

}  // namespace xlalite::ops
