// What a lowering sees of its node. ops/core/assumptions.h says how it may ask about sizes.
#pragma once

#include "graph/graph.h"
#include "ir/tensor.h"
#include "ops/core/kernel_behaviour.h"
#include "ops/core/size_evaluator.h"
#include "ops/core/table.h"
#include "ops/core/updates.h"

namespace xlalite::ops {

using ir::Expr;
using ir::Index;
using ir::Indices;
using ir::Op;
using ir::Shape;
using ir::Tensor;

// What a failed check may say.
inline constexpr std::string_view kBadIndex = "an index is out of range";

// What a lowering has found too late to act on. It then throws LowerAgain.
struct Lessons {
  std::set<const graph::Node*> growing_lists;             // By the op that makes the list.
  std::map<const graph::Node*, Dims> lists_of_set_items;  // Their first write sets the shape, of which this is usual.
  std::set<const graph::Node*> decided_branches;          // No one program can hold all their cases.
};
struct LowerAgain {};

// What all nodes of one cluster share.
struct Lowering {
  Tensor new_variable(DType type, const Shape& shape) { return ir::input(next_variable++, type, shape); }
  // Falls back unless `holds` is true over all of `extents`. Where there is no fallback, the error says `problem`.
  void check(std::string_view problem, const Shape& extents, const std::function<Expr(const Indices&)>& holds);

  Assumptions& assumptions;
  Lessons& lessons;
  // Each adds a statement to the program. The first computes a tensor into a variable, and the second an integer into
  // a new symbol, whose usual value is its second argument.
  std::function<Tensor(const Tensor&)> store;
  SizeEvaluator::SizeReader read_count;
  SizeEvaluator evaluator;
  bool is_for_gpu = false;
  bool is_standalone = false;
  bool is_for_rare_values = false;
  const graph::Node* node = nullptr;  // The latest one to begin, and its label.
  std::shared_ptr<ir::Label> label = nullptr;
  std::vector<Tensor> checks = {};
  Updates updates = {};
  std::vector<Tensor> slices_in_zeros = {};  // Scatters that are known to put no row twice.
  int& next_variable = assumptions.sets().next_variable;
  int loops = 0;         // Around the op.
  bool commits = false;  // The outermost loop does.
};

class OpContext {
 public:
  // Runs the lowering of the op `name` with the attributes of `node`.
  static Results lower(const graph::Node& node, std::string_view name, std::vector<Tensor> inputs, Lowering& lowering);
  // `parts` are the real parts of the inputs, and then their imaginary parts, which are null for real ones.
  static Results lower_complex(const graph::Node& node, std::vector<Tensor> parts, Lowering& lowering);

  const graph::Node& node() const { return node_; }
  template <typename T>
  T attribute(std::string_view key, const std::optional<T>& otherwise = std::nullopt) const {
    return node_.attribute<T>(key, otherwise);
  }
  // Where TensorFlow's kernels for CPUs and GPUs differ, a lowering follows those of its device.
  bool is_for_gpu() const { return lowering_.is_for_gpu; }
  bool is_for_arm() const { return attribute<bool>(kIsForArm, false); }
  // The code runs where there is no TensorFlow to fall back to.
  bool is_standalone() const { return lowering_.is_standalone; }
  // No other program takes the calls that fail a check of this one.
  bool is_last_resort() const { return is_standalone() && lowering_.assumptions.generality() == Generality::kAnySizes; }
  bool is_in_loop() const { return lowering_.loops > 0; }
  // For a complex output, that of its parts.
  DType output_type(int output = 0) const { return part_type(node_.outputs.at(output).type); }

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const Tensor& input(int place) const { return inputs_.at(place); }
  // Null for a real input.
  Tensor imaginary(int place) const { return imaginaries_.empty() ? Tensor() : imaginaries_.at(place); }
  // The input, which must have this rank.
  const Tensor& input(int place, int rank) const;

  // The elements of an input that the op's row lists under `sizes` or `constants`.
  Indices sizes(int place);
  // The same for a vector of places. Those that only the program's kernels know read data.
  Indices places(int place);
  // The same, with sums and products taken apart, so that the data may cancel in a difference of two. They do not
  // wrap around as the elements do.
  Indices place_terms(int place);
  Index size(int place);
  Index last_size(int place);
  // The same for an integer that is computed from such inputs.
  Index size_in(const Expr& scalar);
  Shape shape(int place);
  Dims constants(int place);
  int64_t constant(int place);
  Literal literal(int place);

  Assumptions& assumptions() { return lowering_.assumptions; }
  Updates& updates() { return lowering_.updates; }
  std::vector<Tensor>& slices_in_zeros() { return lowering_.slices_in_zeros; }
  bool assume_non_negative(const Index& index) { return assumptions().assume_non_negative(index); }
  bool assume_equal(const Index& a, const Index& b) { return assumptions().assume_equal(a, b); }
  bool assume_elements(const Shape& shape) { return assume_non_negative(has_elements(shape) - 1); }
  // That `source` has elements if `readers` has. A clamped index needs it to read inside its tensor.
  bool assume_source(const Shape& source, const Shape& readers) {
    return assume_non_negative(has_elements(source) - has_elements(readers));
  }
  bool surely_non_negative(const Index& index) { return assumptions().surely_non_negative(index); }
  bool surely_equal(const Index& a, const Index& b) { return assumptions().surely_equal(a, b); }
  bool is_non_negative(const Index& index) { return assumptions().is_non_negative(index); }
  bool are_equal(const Index& a, const Index& b) { return assumptions().are_equal(a, b); }
  Index choose(const Index& test, const Index& a, const Index& b) { return assumptions().choose(test, a, b); }
  Index has_elements(const Shape& shape) { return assumptions().has_elements(shape); }
  // For an op whose row has `finds_sizes`. The first computes a tensor now, so that a count and the results can both
  // read it. The second gives an integer scalar as a size, which must be 0 or more. `usual` is for estimates of costs.
  Tensor stored(const Tensor& tensor);
  Index count_in(const Expr& scalar, int64_t usual);
  // Every size that a lowering computes goes through this before it is used in a shape.
  Index dimension(const Index& size);
  // An axis in [-rank, rank), counted from the front.
  int axis(int64_t number, int rank) const;

  // For what TensorFlow rejects too. The cluster then falls back, so that TensorFlow raises its own error.
  template <typename... Args>
  void require(bool holds, fmt::format_string<const Args&...> pattern, const Args&... arguments) const {
    if (!holds) throw InvalidInput(pattern, arguments...);
  }
  void require_equal(const Shape& a, const Shape& b, std::string_view what);
  // The same for what depends on data: falls back unless `holds` is true over all of `extents`.
  void check(std::string_view problem, const Shape& extents, const std::function<Expr(const Indices&)>& holds) {
    lowering_.check(problem, extents, holds);
  }
  // For valid values of which only TensorFlow's kernel knows the result, mostly since that depends on the element's
  // lane and thread. The op's row must have `meets_rare_values`. See ops/core/host_calls.h. With no fallback,
  // the lowering's own result stands.
  void check_ordinary(const Shape& extents, const std::function<Expr(const Indices&)>& holds);

  // The results of another op with this node's attributes, for ops that Grappler has put together.
  Results lower_as(std::string_view name, std::vector<Tensor> inputs) {
    return lower(node_, name, std::move(inputs), lowering_);
  }

 private:
  OpContext(const graph::Node& node, const OpRule& rule, std::vector<Tensor> inputs, Lowering& lowering)
      : node_(node), rule_(rule), inputs_(std::move(inputs)), lowering_(lowering) {}

  Results run(Results (*lower)(OpContext&));
  Indices places(int place, int depth);
  Index terms_of(const Expr& number, int depth);
  const Tensor& size_input(int place) const;
  void require_room_for(const Tensor& result);
  void pin_sizes();

  const graph::Node& node_;
  const OpRule& rule_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> imaginaries_;
  Lowering& lowering_;
};

}  // namespace xlalite::ops
