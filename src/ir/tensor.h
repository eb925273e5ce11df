// The tensor IR: immutable nodes, each defining every element of a dense row-major tensor.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/literal.h"
#include "ir/expr.h"

namespace xlalite::ir {

enum class TensorKind : uint8_t {
  kInput,     // An argument of the program, or a buffer of a kernel.
  kConstant,  // A literal.
  kSizes,     // Integers that the host computes from sizes.
  kMap,       // out[i] = body(i)
  kReduce,    // out[i] = fold over r of body(i, r), in any order.
};

struct TensorNode {
  bool is_computed() const { return kind == TensorKind::kMap || kind == TensorKind::kReduce; }

  TensorKind kind;
  DType type;
  Shape shape;

  int id = 0;                                        // Input.
  std::shared_ptr<const Literal> literal = nullptr;  // Constant.
  bool is_splat = false;
  Indices sizes = {};  // Sizes.

  // Map and Reduce. Axis k has id k: first one for each dimension, then the reduced ones.
  Indices axes = {};
  Expr body = {};
  Op fold = Op::kAdd;
  std::vector<Tensor> operands = {};  // What the body loads from, once each.

  Hash hash = {};
};

Tensor input(int id, DType type, Shape shape);
Tensor constant(Literal literal);
Tensor sizes(DType type, Shape shape, Indices values);

Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body);
// `extents` may depend on axes_of(shape).
Tensor reduce(Op fold, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices&, const Indices&)>& body);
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

// All tensors that the graph needs, each after its operands.
std::vector<Tensor> tensors_in_order(const Graph& graph);

}  // namespace xlalite::ir
