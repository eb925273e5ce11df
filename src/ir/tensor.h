// The tensor IR: immutable nodes, each defining every element of a dense row-major tensor.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/literal.h"
#include "ir/expr.h"
#include "ir/routine.h"

namespace xlalite::ir {

enum class TensorKind : uint8_t {
  kInput,     // An argument of the program, or a buffer of a kernel.
  kConstant,  // A literal.
  kSizes,     // Integers that the runtime computes from sizes.
  kMap,       // out[i] = body(i)
  kReduce,    // out[i] = fold over r of body(i, r), in any order.
  kScan,      // out[a, k, b] = fold of body(a, 0, b) to body(a, k, b), in that order.
  kScatter,   // out = start, and then for each k in order: out[key(k), j] = fold(out[key(k), j], value(k, j)).
  kCall,      // A routine of the runtime, on whole tensors.
};

// What a tensor's value can change with. Each includes those before it.
enum class Varies : uint8_t { kNever, kWithWeights, kWithCalls };

// The user's op that a tensor is part of, for reports.
struct Label {
  std::string op;
  std::string result = {};   // Its type and its shape.
  std::string failure = {};  // What it means if a check of this op fails. Empty if it has none of its own.
};

// While it lives, the tensors that this thread builds get the label.
class Labelling {
 public:
  explicit Labelling(std::shared_ptr<const Label> label);
  ~Labelling();
  Labelling(const Labelling&) = delete;
  Labelling& operator=(const Labelling&) = delete;

 private:
  std::shared_ptr<const Label> outer_;
};

struct TensorNode {
  bool is_computed() const { return kind >= TensorKind::kMap; }
  // Whether the passes may reorder, split and merge its loops.
  bool has_free_loops() const { return kind == TensorKind::kMap || kind == TensorKind::kReduce; }

  TensorKind kind;
  DType type;
  Shape shape;

  int id = 0;                                        // Input.
  std::shared_ptr<const Literal> literal = nullptr;  // Constant.
  bool is_splat = false;
  Indices sizes = {};  // Sizes.

  // From Map to Scatter. Axis k has id k: first one for each dimension, then the reduced ones.
  Indices axes = {};
  Expr body = {};
  Op fold = Op::kAdd;
  std::vector<Tensor> operands = {};  // What the body loads from, once each; or the arguments of a call.
  Routine routine = {};

  Varies varies = Varies::kNever;
  Hash hash = {};
  std::shared_ptr<const Label> label = nullptr;  // It is no part of the hash.
};

Tensor input(int id, DType type, Shape shape);
// An input that is expected to stay the same over many calls, so that what follows from it alone is worth keeping.
Tensor weight(int id, DType type, Shape shape);
Tensor constant(Literal literal);
Tensor sizes(DType type, Shape shape, Indices values);

Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body);
// `extents` may depend on axes_of(shape).
Tensor reduce(Op fold, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices&, const Indices&)>& body);
// `shape` has rank 3.
Tensor scan(Op fold, const Shape& shape, const std::function<Expr(const Indices&)>& body);
// `extents` are those of the rows, the columns and k. The body is put(key, value, start); a key that is no row is left
// out. The fold is any operation on two values, or `put`, which takes the new one.
Tensor scatter(Op fold, const Shape& extents, const std::function<Expr(const Indices&)>& body);
inline const Expr& scatter_key(const Tensor& tensor) { return tensor->body->operands[0]; }
inline const Expr& scatter_value(const Tensor& tensor) { return tensor->body->operands[1]; }
inline const Expr& scatter_start(const Tensor& tensor) { return tensor->body->operands[2]; }
inline Expr scattered(Op fold, const Expr& before, const Expr& value) {
  return fold == Op::kPut ? value : apply(fold, {before, value});
}
// The routine runs once for each place of the first axis.
Tensor call(Routine routine, const Shape& shape, std::vector<Tensor> operands);

// The same loops around another body.
Tensor with_body(const Tensor& tensor, const Expr& body);

Indices axes_of(const Shape& extents, int first_id = 0);
Shape extents_of(std::span<const Index> axes);
inline std::span<const Index> reduced_axes(const Tensor& tensor) {
  return std::span(tensor->axes).subspan(tensor.rank());
}

Index element_count(std::span<const Index> shape);
bool is_empty(const Shape& shape);
Index flat_offset(std::span<const Index> position, std::span<const Index> shape);
Indices unflatten(const Index& offset, std::span<const Index> shape);
// Where element `position` of shape `from` lies in shape `to`, which has as many elements.
Indices reshape_position(const Indices& position, const Shape& from, const Shape& to);

// Results are flat buffers: a pass may give an output another shape with the same elements in the same order.
// A check is a bool scalar; if one is false, the outputs are void.
struct Graph {
  std::vector<Tensor> outputs;
  std::vector<Tensor> checks;
};

// Those in its own shape and body, and not those of its operands.
void for_each_symbol(const TensorNode& node, const std::function<void(const Atom&)>& visit);

// All tensors that the graph needs, each after its operands.
std::vector<Tensor> tensors_in_order(const Graph& graph);

}  // namespace xlalite::ir
