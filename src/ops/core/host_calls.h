// Ops that TensorFlow's own kernels run within a cluster.
//
// Some lowerings do not take *rare values*: valid ones whose result only TensorFlow's kernel knows, such as a NaN in a
// 3-D pool. A check finds those. The call then runs the segment's program for rare values, in which such ops are host
// calls, and all others are still compiled.
#pragma once

#include <functional>
#include <span>

#include "graph/graph.h"
#include "ir/index.h"

namespace xlalite::ops {

// The plug-in gives these attributes to a node that a kernel can run.
inline constexpr char kHostKernel[] = "_host_kernel";  // A HostKernel.
inline constexpr char kHostReason[] = "_host_reason";  // Why it is not compiled. Absent if its lowering decides that.
inline constexpr char kHostId[] = "_host_id";          // Its place among those of its cluster.
// On a node whose first input has a quantised type, which is opaque: the integer type with the same bits.
inline constexpr char kStoredType[] = "_stored_type";

enum class HostKernel : uint8_t {
  kNone,
  kPure,      // It may run again.
  kEffects,   // It must run once. It waits for nothing, and touches no variable.
  kUnlocked,  // It must run once, with no variable locked. So it is always a step.
};

inline HostKernel host_kernel_of(const graph::Node& node) {
  return static_cast<HostKernel>(node.attribute<int64_t>(kHostKernel, 0));
}
inline bool is_host_call(const graph::Node& node) { return node.attributes.contains(kHostReason); }
// In the node or in its functions.
bool has_host_effects(const graph::Node& node);

// A lowering throws it for sizes at which TensorFlow's kernel is the better one.
struct KernelIsBetter {
  // Of the results, if the lowering knows them. TensorFlow's shape functions can compute with no open size.
  std::vector<ir::Shape> shapes = {};
};

// Knows the shapes of a kernel's results before it runs.
class HostShapes {
 public:
  struct Operand {
    ir::Shape shape;
    std::function<std::optional<ir::Indices>()> integers;  // Its elements, if sizes tell them.
  };

  virtual ~HostShapes() = default;
  // Nothing unless the operands tell all sizes of the results that have readers.
  virtual std::optional<std::vector<ir::Shape>> of_results(int id, std::span<const Operand> operands,
                                                           std::span<const int> readers) const = 0;
};

}  // namespace xlalite::ops
