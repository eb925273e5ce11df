#include "ir/interpret.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/denormals.h"
#include "base/error.h"

namespace xlalite::ir {
namespace {

class Interpreter {
 public:
  Interpreter(std::span<const int64_t> symbols, std::span<const Literal> inputs) : symbols_(symbols), inputs_(inputs) {}

  void define(const Tensor& tensor) { values_[tensor.hash()] = value_of(tensor); }
  const Literal& operator[](const Tensor& tensor) const { return values_.at(tensor.hash()); }

 private:
  Literal value_of(const Tensor& tensor) {
    if (tensor->kind == TensorKind::kConstant) return *tensor->literal;
    Literal result(tensor.type(), evaluate(tensor.shape(), symbols_));
    if (tensor->kind == TensorKind::kInput) {
      const bool fits = tensor->id < std::ssize(inputs_) && inputs_[tensor->id].type() == tensor.type();
      if (!fits) throw InvalidInput("input {} is missing, or is no {}", tensor->id, tensor.type());
      return inputs_[tensor->id].reshaped(result.dims());
    }
    if (tensor->kind == TensorKind::kCall) {
      std::vector<Literal> operands;
      for (const Tensor& operand : tensor->operands) operands.push_back((*this)[operand]);
      return row_of(tensor->routine).reference(operands, std::move(result));
    }
    if (tensor->kind == TensorKind::kScatter) find_updates(tensor);
    Dims position(tensor.rank());
    for (int64_t offset = 0; offset < result.size(); ++offset, next_position(position, result.dims())) {
      std::ranges::copy(position, axes_.begin());
      const bool is_sizes = tensor->kind == TensorKind::kSizes;
      result.set(offset, is_sizes ? Scalar::from_bits(tensor.type(), index(tensor->sizes[offset])) : element(tensor));
      if (tensor->kind != TensorKind::kScan || position[1] == 0) continue;
      const Expr running =
          apply(tensor->fold, {constant(result.at(offset - result.dims()[2])), constant(result.at(offset))});
      result.set(offset, running->constant);
    }
    return result;
  }

  Scalar scattered_element(const Tensor& tensor) {
    memo_.clear();
    Expr total = constant(expression(scatter_start(tensor)));
    for (auto [update, end] = updates_.equal_range(axes_[0]); update != end; ++update) {
      memo_.clear();
      axes_[2] = update->second;
      total = scattered(tensor->fold, total, constant(expression(scatter_value(tensor))));
    }
    return total->constant;
  }

  void find_updates(const Tensor& scatter) {
    updates_.clear();
    for (axes_[2] = 0; axes_[2] < index(scatter->axes[2].as_atom()->extent()); ++axes_[2]) {
      memo_.clear();
      updates_.emplace(expression(scatter_key(scatter)).as_int(), axes_[2]);
    }
  }

  Scalar element(const Tensor& tensor) {
    if (tensor->kind == TensorKind::kScatter) return scattered_element(tensor);
    const auto body = [&] {
      memo_.clear();
      return expression(tensor->body);
    };
    if (reduced_axes(tensor).empty()) return body();
    Dims extents;
    for (const Index& extent : extents_of(reduced_axes(tensor))) extents.push_back(index(extent));
    const DType wide = is_float(tensor.type()) ? DType::kF64 : tensor.type();
    Scalar total = identity_of(tensor->fold, wide).value();
    Dims position(extents.size());
    for (int64_t left = xlalite::element_count(extents); left > 0; --left, next_position(position, extents)) {
      std::ranges::copy(position, axes_.begin() + tensor.rank());
      total = compute(tensor->fold, wide, std::array{total, body().cast(wide)});
    }
    return total.cast(tensor.type());
  }

  int64_t index(const Index& index) {
    return evaluate(index, [&](const Atom& atom) {
      if (atom.value) return expression(*atom.value).as_int();
      return atom.is_symbol() ? symbols_[atom.id] : axes_[atom.id];
    });
  }

  Scalar expression(const Expr& expr) {
    if (expr.is_constant()) return expr->constant;
    if (const auto found = memo_.find(expr.hash()); found != memo_.end()) return found->second;
    std::array<Scalar, 3> operands;
    for (size_t at = 0; const Expr& operand : expr->operands) operands.at(at++) = expression(operand);
    return memo_[expr.hash()] = operation(expr, std::span(operands).first(expr->operands.size()));
  }

  Scalar operation(const Expr& expr, std::span<const Scalar> operands) {
    switch (expr->op) {
      case Op::kIndex: return Scalar::from_int(DType::kI64, index(expr->indices[0]));
      case Op::kHolds: return Scalar::from_bool(index(expr->indices[0]) >= 0);
      case Op::kLoad: return operands[0].as_bool() ? read(expr) : Scalar::from_int(expr.type(), 0);
      default: return compute(expr->op, expr.type(), operands);
    }
  }

  Scalar read(const Expr& load) {
    const Literal& source = (*this)[load->source];
    int64_t offset = 0;
    for (size_t axis = 0; axis < load->indices.size(); ++axis) {
      const int64_t at = index(load->indices[axis]);
      if (at < 0 || at >= source.dims()[axis])
        throw InternalError("index {} on axis {} of [{}]", at, axis, join(source.dims()));
      offset = offset * source.dims()[axis] + at;
    }
    return source.at(offset);
  }

  std::span<const int64_t> symbols_;
  std::span<const Literal> inputs_;
  HashMap<Literal> values_;
  std::array<int64_t, kMaxAxes> axes_ = {};
  HashMap<Scalar> memo_;
  std::multimap<int64_t, int64_t> updates_;  // Of the scatter at hand: for each row, in order.
};

}  // namespace

Dims evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Dims dims;
  dims.reserve(shape.size());
  for (const Index& dim : shape) dims.push_back(evaluate(dim, symbols));
  return dims;
}

Results interpret(const Graph& graph, std::span<const int64_t> symbols, std::span<const Literal> inputs) {
  const FlushDenormals flush;
  Interpreter interpreter(symbols, inputs);
  for (const Tensor& tensor : tensors_in_order(graph)) interpreter.define(tensor);
  Results results;
  for (const Tensor& output : graph.outputs) results.outputs.push_back(interpreter[output]);
  for (const Tensor& check : graph.checks) results.checks_hold &= interpreter[check].at(0).as_bool();
  return results;
}

}  // namespace xlalite::ir
