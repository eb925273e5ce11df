// From a cluster's function and an example call to the tensor IR.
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
  // For a function of one loop: the loop commits, and lists cross its border as runtime/loop_entry.h says.
  bool is_resumable = false;
  const HostShapes* host_shapes = nullptr;
  // There is no fallback. So what TensorFlow would not run for these sizes is left out, since it may be invalid.
  bool is_standalone = false;
  bool is_part = false;  // Of a cluster, whose calls may not all run it.
  bool is_for_rare_values = false;
  // If it is set, the lowering goes on behind an op that it cannot take, and adds that op's message here.
  std::vector<std::string>* blockers = nullptr;
};

struct Lowered {
  ir::Program program;
  std::vector<ir::Shape> output_shapes;
  std::vector<DType> output_types;
  std::vector<int> written;  // As in runtime::Signature.
  std::vector<int> perhaps_sparse = {};
};

// The attributes that a function with control flow needs. On each node with functions: the places of the inputs that an
// iteration changes, or that are variables which it may write.
inline constexpr const char* kChangedInputs = "changed_inputs";
// On the same nodes: the places of the variables of which it may gather or scatter a part.
inline constexpr const char* kSparseInputs = "sparse_inputs";
// On a node whose result sets a size or a place, though only a kernel can compute it.
inline constexpr const char* kIsData = "is_data";
// On an argument of a resumable loop: a list from which each iteration takes an item.
inline constexpr const char* kOnlyShrinks = "only_shrinks";
// On an argument: a weight that a loop of the same cluster reads too.
inline constexpr const char* kIsWeightOfLoop = "is_weight_of_loop";

// Throws Unsupported if an op must know what the program cannot, and InvalidInput where TensorFlow would fail too.
// `assumptions` has the guards, after a failure as well.
Lowered lower(const graph::Graph& function, Assumptions& assumptions, const LowerOptions& options = {});

}  // namespace xlalite::ops
