#include "ops/core/host_values.h"

#include <algorithm>

#include "base/error.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ops {
namespace {

using namespace ir;

// Evaluates expressions that have no loop axis left. Every value is an Index: a float is the constant of its bits.
class Folder {
 public:
  Folder(Assumptions& assumptions, HostValues::Counters& counters, bool may_guess, HostValues::Known& known)
      : assumptions_(assumptions), counters_(counters), may_guess_(may_guess), known_(known) {}

  Indices elements(const Tensor& tensor) {
    const Dims dims = pin(tensor.shape());
    Indices values;
    for (Dims position(dims.size()); std::ssize(values) < xlalite::element_count(dims); next_position(position, dims)) {
      values.push_back(element(tensor, Indices(position.begin(), position.end())));
    }
    return values;
  }

  Index last(const Tensor& vector) {
    if (vector->kind == TensorKind::kInput && !assumptions_.is_variable(vector))
      return assumptions_.last_input_element(vector->id);
    return element(vector, {pin(vector.dim(0)) - 1});
  }

  Dims pin(const Indices& indices) {
    Dims values;
    for (const Index& index : indices) values.push_back(pin(index));
    return values;
  }

 private:
  Index element(const Tensor& tensor, const Indices& position) {
    constexpr int kMostSteps = 20000;  // Some 50 ms.
    if (++steps_ > kMostSteps) throw Unsupported("a size takes more than {} steps to compute", kMostSteps);
    if (assumptions_.is_variable(tensor)) return element_of_variable(tensor, position);
    if (!tensor->is_computed()) {
      const int64_t offset = pin(flat_offset(position, tensor.shape()));
      // A bad index, which the op's own check will find.
      if (offset < 0 || offset >= example(element_count(tensor.shape())))
        throw InvalidInput("an index is out of range");
      if (tensor->kind == TensorKind::kSizes) return fitted(tensor->sizes[offset], tensor.type());
      if (tensor->kind == TensorKind::kConstant) return tensor->literal->at(offset).as_int();
      return assumptions_.input_element(tensor->id, offset);
    }
    if (!tensor->has_free_loops()) throw Unsupported("a size comes from a scan, a scatter or a sort");
    if (tensor->kind == TensorKind::kMap) return value(body_at(tensor, position));
    Rewriter at_position({.leaf = replacing(std::span(tensor->axes).first(tensor.rank()), position)});
    const Dims extents = pin(at_position(extents_of(reduced_axes(tensor))));
    Index total = identity_of(tensor->fold, tensor.type()).value().as_int();
    Dims step(extents.size());
    for (int64_t done = 0; done < xlalite::element_count(extents); ++done, next_position(step, extents)) {
      if (++steps_ > kMostSteps) throw Unsupported("a size takes more than {} steps to compute", kMostSteps);
      Indices at = position;
      at.insert(at.end(), step.begin(), step.end());
      const Index next = value(body_at(tensor, at));
      const bool is_first = done == 0 && !is_float(tensor.type());
      total = is_first ? next : operation(tensor->fold, tensor.type(), {tensor.type(), tensor.type()}, {total, next});
    }
    return total;
  }

  Index element_of_variable(const Tensor& variable, const Indices& position) {
    if (counters_.values.contains(variable->id)) return element(counters_.values.at(variable->id), position);
    if (!counters_.inputs.contains(variable->id)) throw Unsupported("a size comes from data, or changes in a loop");
    const int64_t offset = pin(flat_offset(position, variable.shape()));
    if (offset < 0 || offset >= example(element_count(variable.shape())))
      throw InvalidInput("an index is out of range");
    const Index size = assumptions_.moving_element(counters_.inputs.at(variable->id), offset);
    counters_.elements[(size + 1).hash()] = {variable, offset};
    return size;
  }

  Index value(const Expr& expr) {
    const auto [entry, is_new] = known_.try_emplace(expr.hash());
    std::optional<Index>& result = entry->second;
    if (result) return *result;
    allow_guess(is_new);
    return result.emplace(compute_value(expr));
  }

  Index compute_value(const Expr& expr) {
    const auto is_true = [&](int operand) { return pin(value(expr->operands[operand])) != 0; };
    switch (expr->op) {
      case Op::kConstant: return expr->constant.as_int();
      case Op::kIndex: return without_data(expr->indices)[0];
      case Op::kHolds: return is_non_negative(without_data(expr->indices)[0]) ? 1 : 0;
      case Op::kLoad: return is_true(0) ? element(expr->source, without_data(expr->indices)) : 0;
      case Op::kSelect: return value(expr->operands[is_true(0) ? 1 : 2]);
      default: break;
    }
    // What the first operand decides needs no guard on the second.
    if (expr.type() == DType::kBool && (expr->op == Op::kAnd || expr->op == Op::kOr)) {
      return value(expr->operands[is_true(0) == (expr->op == Op::kOr) ? 0 : 1]);
    }
    std::vector<DType> types;
    Indices operands;
    for (const Expr& operand : expr->operands) {
      types.push_back(operand.type());
      operands.push_back(value(operand));
    }
    return operation(expr->op, expr.type(), types, operands);
  }

  Index operation(Op op, DType result, const std::vector<DType>& types, const Indices& operands) {
    if (is_signed(types[0]) && !std::ranges::all_of(operands, &Index::is_constant)) {
      if (const std::optional<Index> symbolic = on_sizes(op, result, operands[0], operands.back()))
        return assumptions_.shortened(*symbolic);
    }
    std::vector<Scalar> scalars;
    scalars.reserve(types.size());
    for (size_t i = 0; i < types.size(); ++i) scalars.push_back(Scalar::from_bits(types[i], pin(operands[i])));
    return compute(op, result, scalars).as_int();
  }

  std::optional<Index> on_sizes(Op op, DType result, const Index& a, const Index& b) {
    switch (op) {
      case Op::kCast: return is_signed(result) ? std::optional(fitted(a, result)) : std::nullopt;
      case Op::kAdd: return fitted(a + b, result);
      case Op::kSub: return fitted(a - b, result);
      case Op::kMul: return fitted(a * b, result);
      case Op::kNeg: return fitted(-a, result);
      case Op::kAbs: return fitted(max(a, -a), result);
      case Op::kMax: return max(a, b);
      case Op::kMin: return min(a, b);
      case Op::kLess: return is_non_negative(b - a - 1) ? 1 : 0;
      case Op::kLessEqual: return is_non_negative(b - a) ? 1 : 0;
      case Op::kEqual:
      case Op::kNotEqual: return are_equal(a, b) == (op == Op::kEqual) ? 1 : 0;
      case Op::kDiv:
      case Op::kRem:
        if (!is_non_negative(a) || !is_non_negative(b - 1)) return std::nullopt;
        return op == Op::kDiv ? floor_div(a, b) : floor_mod(a, b);
      default: return std::nullopt;
    }
  }

  // Integers wrap, and size expressions do not.
  Index fitted(const Index& index, DType type) {
    if (size_of(type) == 8) return index;
    const bool fits = assumptions_.is_non_negative(index - Scalar::lowest(type).as_int()) &&
                      assumptions_.is_non_negative(Scalar::highest(type).as_int() - index);
    return fits ? index : Scalar::from_bits(type, pin(index)).as_int();
  }

  Indices without_data(Indices indices) {
    for (Index& index : indices) {
      if (!index.reads_data()) continue;
      index = map_atoms(index, [&](const AtomPtr& atom) {
        if (atom->value) return value(*atom->value);
        if (!atom->is_binary()) return Index(atom);
        const Indices parts = without_data({atom->a, atom->b});
        return binary_index(atom->kind, parts[0], parts[1]);
      });
    }
    return indices;
  }

  void allow_guess(bool is_known) const {
    if (!is_known && !may_guess_) throw Unsupported("the value depends on sizes");
  }
  int64_t pin(const Index& index) {
    allow_guess(index.is_constant());
    return assumptions_.pin(index);
  }
  bool is_non_negative(const Index& index) {
    allow_guess(holds(index).is_constant());
    return assumptions_.is_non_negative(index);
  }
  bool are_equal(const Index& a, const Index& b) {
    if (ir::is_non_negative(a - b - 1) || ir::is_non_negative(b - a - 1)) return false;
    allow_guess(a == b);
    return assumptions_.are_equal(a, b);
  }

  Assumptions& assumptions_;
  HostValues::Counters& counters_;
  bool may_guess_;
  HostValues::Known& known_;
  int steps_ = 0;
};

Literal literal_of(DType type, Dims dims, const Dims& bits) {
  Literal literal(type, std::move(dims));
  for (int64_t i = 0; i < literal.size(); ++i) literal.set(i, Scalar::from_bits(type, bits[i]));
  return literal;
}

bool reads_inputs(const Tensor& tensor, HashMap<bool>& known) {
  if (!known.contains(tensor.hash())) {
    const auto reads = [&](const Tensor& operand) { return reads_inputs(operand, known); };
    const bool answer = tensor->kind == TensorKind::kInput || std::ranges::any_of(tensor->operands, reads);
    known[tensor.hash()] = answer;
  }
  return known.at(tensor.hash());
}

}  // namespace

Indices HostValues::integers(const Tensor& tensor) {
  return Folder(assumptions_, counters_, true, with_guesses_).elements(tensor);
}

Index HostValues::last_integer(const Tensor& vector) {
  return Folder(assumptions_, counters_, true, with_guesses_).last(vector);
}

Literal HostValues::pinned(const Tensor& tensor) {
  Folder folder(assumptions_, counters_, true, with_guesses_);
  return literal_of(tensor.type(), folder.pin(tensor.shape()), folder.pin(folder.elements(tensor)));
}

bool HostValues::follows_from_sizes(const Tensor& tensor) { return !reads_inputs(tensor, reads_inputs_); }

Tensor HostValues::settled(const Tensor& tensor) {
  if (!follows_from_sizes(tensor) || !tensor->is_computed()) return tensor;
  const Index work = element_count(extents_of(tensor->axes));
  if (!is_within(work, ir::kMostHostElements + 1) || !work.is_constant()) return tensor;
  try {
    Folder folder(assumptions_, counters_, false, without_guesses_);
    const Indices values = folder.elements(tensor);
    if (!std::ranges::all_of(values, &Index::is_constant)) return sizes(tensor.type(), tensor.shape(), values);
    return constant(literal_of(tensor.type(), folder.pin(tensor.shape()), folder.pin(values)));
  } catch (const Unsupported&) {
    return tensor;
  }
}

}  // namespace xlalite::ops
