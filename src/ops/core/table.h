// The op table. An op is one function, one row at the end of its family's file, and one test.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "ir/expr.h"
#include "ops/core/host_calls.h"

namespace xlalite::ops {

class OpContext;

// Bits, so that an op can be in several. kNoCategory says that leaving it out of all was meant.
enum Category : uint16_t {
  kPointwise = 1 << 0,
  kReduction = 1 << 1,
  kPointwiseReduction = 1 << 2,
  kWindow = 1 << 3,
  kWindowPointwise = 1 << 4,
  kBatchNorm = 1 << 5,
  kSort = 1 << 6,
  kMisc = 1 << 7,
  kNoCategory = 1 << 8,
};

struct CategoryName {
  std::string_view name;
  int categories;
};
// As in the flags. The last is FUSIBLE, which holds all others.
std::span<const CategoryName> category_names();

// Places among an op's inputs. -1 is the last.
class InputSet {
 public:
  constexpr InputSet(std::initializer_list<int> places = {}) {
    for (const int place : places) bits_ |= 1U << (place < 0 ? kLast : place);
  }
  static constexpr InputSet first(int count) {
    InputSet set;
    set.bits_ = ~0U >> (kLast + 1 - count);
    return set;
  }
  static constexpr InputSet all() { return first(kLast + 1); }
  bool contains(int place, size_t count) const {
    return has(std::min(place, kLast - 1)) || (place + 1 == static_cast<int>(count) && has(kLast));
  }

 private:
  static constexpr int kLast = 31;
  bool has(int bit) const { return (bits_ >> bit & 1U) != 0; }
  uint32_t bits_ = 0;
};

// One tensor for each output of an op.
struct Results : std::vector<ir::Tensor> {
  using vector::vector;
  Results(ir::Tensor only) : vector{std::move(only)} {}  // NOLINT(google-explicit-constructor)
};

enum class Work : uint8_t {
  kHeavy,        // A product or a convolution.
  kControlFlow,  // A loop, a branch, or an op on lists. ops/control lowers it, or the runtime does it as a step.
  kCollective,   // It has no lowering. The plug-in runs it after the rest of its cluster.
  kData,         // Computes or moves elements.
  kSizeMath,     // The same; but on small integers size expressions can do it, with no guard on their values.
  kView,         // Moves no element, in TensorFlow either. Size expressions can do it too.
  kShapeOnly,    // Never looks at an element.
};

struct OpRule {
  std::string_view name;
  int categories = 0;
  TypeSet types = kAnyType;  // Of the attribute T, if the op has one.
  Results (*lower)(OpContext&) = nullptr;
  Work work = Work::kData;
  InputSet sizes = {};      // Inputs whose values set a size.
  InputSet constants = {};  // Inputs whose values decide a rank or an axis: compile-time constants.
  // Why a node with these attributes stays with TensorFlow; empty if it need not.
  std::string (*refusal)(const graph::Node&) = nullptr;
  InputSet handles = {};         // Inputs that are variables.
  bool writes = false;           // To those.
  bool may_call_kernel = false;  // Its lowering may throw KernelIsBetter.
  bool is_sparse = false;        // TensorFlow's kernel puts its variables in copy-on-read mode.
  // The sizes of its results come from its data. One program has its lowering, and a step calls TensorFlow's kernel.
  bool finds_sizes = false;
  bool takes_complex = false;  // Its lowering does, and needs no ComplexRule.
  // Whether the lowering of such a node may call OpContext::check_ordinary.
  bool (*meets_rare_values)(const graph::Node&) = nullptr;
};

inline bool always(const graph::Node& /*node*/) { return true; }

constexpr OpRule with_rare_values(OpRule rule, bool (*applies)(const graph::Node&) = always) {
  rule.meets_rare_values = applies;
  return rule;
}

// How an op is lowered where it has a complex input or output. It gives both parts of each complex result, in turn.
struct ComplexRule {
  std::string_view name;
  Results (*lower)(OpContext&);
};

// By name.
const std::vector<const OpRule*>& all_rules();
const OpRule* rule_for(std::string_view op);
// The same, but a host call has a rule of its own.
const OpRule* rule_of(const graph::Node& node);
std::optional<ComplexRule> complex_rule_for(std::string_view op);
bool has_complex_values(const graph::Graph& graph, const graph::Node& node);

// An attribute in which the plug-in says why a node must stay with this TensorFlow.
inline constexpr char kHostRefusal[] = "_host_refusal";
// This attribute marks a Unique that need not drop any key (compiler/repeated_keys.h).
inline constexpr char kKeepsRepeats[] = "keeps_repeats";

// Whether the op is a step of its own when its cluster runs as steps. A host call is one too.
bool runs_as_step(const graph::Node& node);

// The refusal of a row with `finds_sizes`, and whether a node is a host call only for that.
inline constexpr char kFindsSizes[] = "the size of its result comes from data";
bool finds_sizes(const graph::Node& node);

// Why the node cannot be compiled; empty if it can.
std::string refusal_of(const graph::Graph& graph, int id);

bool meets_rare_values(const graph::Node& node);

// A factorisation of a matrix with more rows is left to TensorFlow's kernel.
int64_t most_order_of(std::string_view op);

// The rows of each family.
std::span<const OpRule> activation_ops();
std::span<const OpRule> arithmetic_ops();
std::span<const OpRule> batch_norm_ops();
std::span<const OpRule> block_ops();
std::span<const OpRule> cast_ops();
std::span<const OpRule> colour_ops();
std::span<const OpRule> complex_ops();
std::span<const ComplexRule> complex_rules();
std::span<const OpRule> convolution_ops();
std::span<const OpRule> convolution_gradient_ops();
std::span<const OpRule> einsum_ops();
std::span<const OpRule> control_flow_ops();
std::span<const OpRule> fourier_ops();
std::span<const OpRule> fused_product_ops();
std::span<const OpRule> gather_ops();
std::span<const OpRule> gradient_ops();
std::span<const OpRule> grappler_ops();
std::span<const OpRule> image_ops();
std::span<const OpRule> join_ops();
std::span<const OpRule> linear_algebra_ops();
std::span<const OpRule> local_response_ops();
std::span<const OpRule> logic_ops();
std::span<const OpRule> math_ops();
std::span<const OpRule> matrix_ops();
std::span<const OpRule> optimizer_ops();
std::span<const OpRule> pad_ops();
std::span<const OpRule> pooling_ops();
std::span<const OpRule> pooling_gradient_ops();
std::span<const OpRule> product_ops();
std::span<const OpRule> quantisation_ops();
std::span<const OpRule> ragged_ops();
std::span<const OpRule> random_ops();
std::span<const OpRule> reduction_ops();
std::span<const OpRule> resize_gradient_ops();
std::span<const OpRule> scan_ops();
std::span<const OpRule> scatter_ops();
std::span<const OpRule> selection_ops();
std::span<const OpRule> shape_ops();
std::span<const OpRule> size_math_ops();
std::span<const OpRule> slice_ops();
std::span<const OpRule> softmax_ops();
std::span<const OpRule> sort_ops();
std::span<const OpRule> sparse_segment_ops();
std::span<const OpRule> sparse_tensor_ops();
std::span<const OpRule> spread_ops();
std::span<const OpRule> suppression_ops();
std::span<const OpRule> tridiagonal_ops();
std::span<const OpRule> variable_ops();
std::span<const OpRule> warp_ops();

}  // namespace xlalite::ops
