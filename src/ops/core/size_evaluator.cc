#include "ops/core/size_evaluator.h"

#include <algorithm>

#include "base/error.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ops {

using namespace ir;

// Evaluates expressions that have no loop axis left. Every value is an Index: a float is the constant of its bits.
class SizeEvaluator::Folder {
 public:
  Folder(SizeEvaluator& evaluator, Reach reach)
      : evaluator_(evaluator),
        assumptions_(evaluator.assumptions_),
        reach_(evaluator.reader_ || reach == Reach::kProven ? reach : Reach::kPinned) {}

  Indices elements(const Tensor& tensor) {
    Dims dims;
    for (const Index& size : tensor.shape())
      dims.push_back(reach_ == Reach::kProven ? pin(size) : assumptions_.pin(size));
    Indices values;
    for (Dims position(dims.size()); std::ssize(values) < xlalite::element_count(dims); next_position(position, dims)) {
      values.push_back(value(tensor(Indices(position.begin(), position.end()))));
    }
    return values;
  }

  Index last(const Tensor& vector) {
    const Index place = vector.dim(0) - 1;
    if (vector->kind == TensorKind::kInput && !assumptions_.is_variable(vector) && assumptions_.specializes(place) &&
        assumptions_.examples()[vector->id].last)
      return assumptions_.last_input_element(vector->id);
    const Expr exists = assumptions_.specializes(place) ? boolean(true) : holds(place);
    return value(select(exists, load(vector, {place}, exists), -1.0));
  }

  Index value(const Expr& expr) {
    if (const std::optional<Index> remembered = assumptions_.sets().recall(expr.hash())) return *remembered;
    HashMap<std::optional<Index>>& known = evaluator_.known_.at(static_cast<size_t>(reach_));
    if (const auto found = known.find(expr.hash()); found != known.end()) {
      if (found->second) return *found->second;
      allow_guess(false);
    }
    known[expr.hash()].reset();
    const Index result =
        reach_ == Reach::kSet && is_integer(expr.type()) ? computed_or_read(expr) : compute_value(expr);
    // A symbol that the program sets may hold only in this body.
    if (assumptions_.sets().occur_in(result)) {
      assumptions_.sets().remember(expr.hash(), result);
    } else {
      known[expr.hash()] = result;
    }
    return result;
  }

  Dims pin(const Indices& indices) {
    Dims values;
    for (const Index& index : indices) values.push_back(pin(index));
    return values;
  }

 private:
  Index computed_or_read(const Expr& expr) {
    try {
      return compute_value(expr);
    } catch (const Unsupported&) {
      return evaluator_.reader_(expr, usual_value_of(expr));
    }
  }

  // Only estimates of costs use it.
  int64_t usual_value_of(const Expr& expr) const {
    constexpr int64_t kGuess = 64;
    Assumptions unguarded(assumptions_.examples(), Generality::kFixedSizes);
    SizeEvaluator in_example(unguarded, nullptr);
    try {
      return example(Folder(in_example, Reach::kPinned).value(expr));
    } catch (const Error&) {
      return kGuess;
    }
  }

  Index element(const Tensor& tensor, const Indices& position) {
    constexpr int kMostSteps = 20000;  // Some 50 ms.
    if (++steps_ > kMostSteps) throw Unsupported("a size takes more than {} steps to compute", kMostSteps);
    if (assumptions_.is_variable(tensor))
      throw Unsupported("a rank, an axis or a count comes from data, or changes in a loop");
    if (tensor->kind == TensorKind::kInput) {
      allow_guess(false);
      if (!assumptions_.examples()[tensor->id].values) throw Unsupported("a rank, an axis or a count comes from data");
    }
    if (!tensor->is_computed()) {
      const int64_t offset = pin_place(flat_offset(position, tensor.shape()));
      // A bad index, which the op's own check will find.
      if (offset < 0 || offset >= example(element_count(tensor.shape())))
        throw InvalidInput("an index is out of range");
      if (tensor->kind == TensorKind::kSizes) return tensor->sizes[offset];
      if (tensor->kind == TensorKind::kConstant) return tensor->literal->at(offset).as_int();
      return assumptions_.input_element(tensor->id, offset);
    }
    if (!tensor->has_free_loops()) throw Unsupported("a size comes from a scan, a scatter or a sort");
    if (tensor->kind == TensorKind::kMap) return value(body_at(tensor, position));
    Rewriter at_position({.leaf = replacing(std::span(tensor->axes).first(tensor.rank()), position)});
    const Dims extents = pin(at_position(extents_of(reduced_axes(tensor))));
    // One kernel for the total is better than one for each of many terms.
    constexpr int64_t kMostReadTerms = 8;
    if (reach_ == Reach::kSet && xlalite::element_count(extents) > kMostReadTerms)
      return Folder(evaluator_, Reach::kGuarded).element(tensor, position);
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

  // All loads of one element of a variable get one symbol.
  Index loaded(const Expr& load) {
    const Indices position = without_data(load->indices);
    const Expr plain = load->source(position);
    return plain != load && assumptions_.is_variable(load->source) ? value(plain) : element(load->source, position);
  }

  Index compute_value(const Expr& expr) {
    const auto is_true = [&](int operand) { return pin(value(expr->operands[operand])) != 0; };
    switch (expr->op) {
      case Op::kConstant: return expr->constant.as_int();
      case Op::kIndex: return without_data(expr->indices)[0];
      case Op::kHolds: return is_non_negative(without_data(expr->indices)[0]) ? 1 : 0;
      case Op::kLoad: return is_true(0) ? loaded(expr) : 0;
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
    const auto holds = [&](const Index& room) {
      if (reach_ != Reach::kProven || assumptions_.specializes(room)) return assumptions_.assume_non_negative(room);
      return is_non_negative(room);
    };
    // Arithmetic in a narrower type, or with the large numbers of a hash, may well be meant to wrap.
    constexpr int64_t kLarge = 1 << 24;
    const auto is_large = [](int64_t number) { return number > kLarge || number < -kLarge; };
    const bool may_wrap = size_of(type) < 4 || is_large(index.constant_term()) ||
                          std::ranges::any_of(index.terms(), is_large, &Term::coefficient);
    if (may_wrap && !assumptions_.specializes(index)) return Scalar::from_bits(type, pin(index)).as_int();
    const bool fits = holds(index - Scalar::lowest(type).as_int()) && holds(Scalar::highest(type).as_int() - index);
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
    if (!is_known && reach_ == Reach::kProven) throw Unsupported("the value depends on sizes");
  }
  void allow_question(const Index& index) const {
    allow_guess(index.is_constant());
    if (reach_ != Reach::kPinned && !assumptions_.specializes(index)) throw Unsupported("the value depends on sizes");
  }
  // A program for each value would be of little use.
  int64_t pin(const Index& index) {
    if (!index.is_constant() && reach_ != Reach::kPinned) throw Unsupported("the value depends on sizes");
    return assumptions_.pin(index);
  }
  // A small tensor has few places.
  int64_t pin_place(const Index& index) {
    allow_question(index);
    return assumptions_.pin(index);
  }
  bool is_non_negative(const Index& index) {
    if (holds(index).is_constant()) return holds(index).is_true();
    if (!assumptions_.specializes(index) && assumptions_.surely_non_negative(index)) return true;
    allow_question(index);
    return assumptions_.is_non_negative(index);
  }
  bool are_equal(const Index& a, const Index& b) {
    if (ir::is_non_negative(a - b - 1) || ir::is_non_negative(b - a - 1)) return false;
    allow_question(a - b);
    return assumptions_.are_equal(a, b);
  }

  SizeEvaluator& evaluator_;
  Assumptions& assumptions_;
  Reach reach_;
  int steps_ = 0;
};

namespace {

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

Indices SizeEvaluator::integers(const Tensor& tensor, Reach reach) { return Folder(*this, reach).elements(tensor); }

Index SizeEvaluator::last_integer(const Tensor& vector) { return Folder(*this, Reach::kSet).last(vector); }

Literal SizeEvaluator::pinned(const Tensor& tensor) {
  Folder folder(*this, Reach::kPinned);
  return literal_of(tensor.type(), folder.pin(tensor.shape()), folder.pin(folder.elements(tensor)));
}

void SizeEvaluator::note_stored(const Tensor& variable, const Tensor& value) {
  constexpr int64_t kMostElements = 16;  // The paddings of a tensor of rank 8.
  const Index count = element_count(value.shape());
  if (!kSizeTypes.contains(value.type()) || !count.is_constant() || count.constant_term() > kMostElements) return;
  for (int64_t offset = 0; offset < count.constant_term(); ++offset) {
    const Indices position = unflatten(offset, value.shape());
    try {
      assumptions_.sets().remember(variable(position).hash(), Folder(*this, Reach::kProven).value(value(position)));
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): it comes from data.
    }
  }
}

bool SizeEvaluator::follows_from_sizes(const Tensor& tensor) { return !reads_inputs(tensor, reads_inputs_); }

Tensor SizeEvaluator::settled(const Tensor& tensor) {
  if (!follows_from_sizes(tensor) || !tensor->is_computed()) return tensor;
  const Index work = element_count(extents_of(tensor->axes));
  if (!is_within(work, ir::kMostSizeElements + 1) || !work.is_constant()) return tensor;
  try {
    Folder folder(*this, Reach::kProven);
    const Indices values = folder.elements(tensor);
    if (!std::ranges::all_of(values, &Index::is_constant)) return sizes(tensor.type(), tensor.shape(), values);
    return constant(literal_of(tensor.type(), folder.pin(tensor.shape()), folder.pin(values)));
  } catch (const Unsupported&) {
    return tensor;
  }
}

}  // namespace xlalite::ops
