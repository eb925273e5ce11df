#include <llvm/Analysis/VectorUtils.h>

#include <ranges>

#include "cpu/emitter.h"
#include "ir/range.h"

namespace xlalite::cpu {
namespace {

using ir::Expr;
using ir::Index;
using ir::Op;
using llvm::Value;
using Kind = ir::Atom::Kind;

// Lanes of an index with a smaller stride differ by less than kLaneRange, and so compare in 32 bits.
constexpr int64_t kSmallStride = 1 << 20;
constexpr int64_t kLaneRange = 1 << 30;

// A product of two integers that an i16 holds.
bool is_narrow_term(const Expr& expr) {
  static constexpr TypeSet kNarrow = {DType::kI8, DType::kU8, DType::kI16};
  const auto is_narrow = [](const Expr& x) { return x->op == Op::kCast && kNarrow.contains(x->operands[0].type()); };
  return expr->op == Op::kTerm && expr.type() == DType::kI32 && std::ranges::all_of(expr->operands, is_narrow);
}

}  // namespace

Emitter::Values Emitter::value(const Expr& expr) {
  if (expr.is_constant()) return {instructions_.constant(expr->constant)};
  for (const Scope& scope : scopes_ | std::views::reverse) {
    if (const auto found = scope.values.find(expr.hash()); found != scope.values.end()) return found->second;
  }
  Values values = compute(expr);
  return scopes_.back().values[expr.hash()] = std::move(values);
}

Emitter::Values Emitter::compute(const Expr& expr) {
  if (expr->op == Op::kLoad) return load(expr);
  if (expr->op == Op::kHolds) return holds(expr->indices[0]);
  if (expr->op == Op::kIndex) return index_vectors(expr->indices[0], b_.getInt64Ty());
  if (expr->op == Op::kCast && expr->operands[0]->op == Op::kIndex && is_integer(expr.type())) {
    return index_vectors(expr->operands[0]->indices[0], instructions_.register_type(expr.type()));
  }
  if (expr->op == Op::kSelect) {
    if (Values chosen = select(expr); !chosen.empty()) return chosen;
  }
  if (expr->op == Op::kAdd && varies(expr->axes) && std::ranges::all_of(expr->operands, is_narrow_term))
    return two_terms(expr->operands[0], expr->operands[1]);

  // Emitting each operation for all parts in turn interleaves their chains.
  std::vector<Values> operands;
  for (const Expr& operand : expr->operands) operands.push_back(value(operand));
  const bool is_vector =
      !std::ranges::all_of(operands, is_uniform) || (varies(expr->axes) && expr.type() != DType::kBool);
  for (Values& operand : operands) operand = is_vector ? widened(operand) : operand;
  Values results;
  for (size_t part = 0; part < operands[0].size(); ++part) {
    llvm::SmallVector<Value*, 3> arguments;
    for (const Values& operand : operands) arguments.push_back(operand[part]);
    results.push_back(instructions_.operation(expr->op, expr->operands.back().type(), expr.type(), arguments));
  }
  return results;
}

Emitter::Values Emitter::two_terms(const Expr& first, const Expr& second) {
  const auto factors = [&](int side) {
    return interleaved_halves(first->operands[side]->operands[0], second->operands[side]->operands[0]);
  };
  Values sums = factors(0);
  const Values right = factors(1);
  for (size_t part = 0; part < sums.size(); ++part) sums[part] = instructions_.multiply_pairs(sums[part], right[part]);
  return sums;
}

// The lanes of two narrow integers in turn, as i16.
Emitter::Values Emitter::interleaved_halves(const Expr& even, const Expr& odd) {
  if (even.type() != odd.type()) return interleaved_halves(cast(DType::kI16, even), cast(DType::kI16, odd));
  const auto is_plain = [](const Expr& x) { return x->op == Op::kLoad && x->operands[0].is_true(); };
  const auto has_stride = [&](const Expr& x, int stride) {
    return is_plain(x) && vectors_.mask == nullptr && stride_along(x->indices[0], vectors_.axis) == Index(stride);
  };
  // A load of a few bytes takes as long as one of a whole register.
  const auto run_from = [&](const Expr& x, int first, int count) {
    const ir::Place place{x->source, x->indices[0] + first};
    return load_run(place, address(place), count, nullptr);
  };
  const int lanes = vectors_.lanes;
  const auto all_parts = [&](const Expr& x) {
    return has_stride(x, 1) ? run_from(x, 0, lanes * vectors_.parts) : instructions_.concatenate(vectors(x));
  };
  const bool is_one_run =
      has_stride(even, 2) && is_plain(odd) && even->source == odd->source && odd->indices[0] == even->indices[0] + 1;
  Value* const evens = is_one_run ? nullptr : all_parts(even);
  Value* const odds = is_one_run ? nullptr : all_parts(odd);
  const llvm::SmallVector<int, 16> in_turn = llvm::createInterleaveMask(lanes * vectors_.parts, 2);
  Values halves;
  for (int first = 0; first < 2 * lanes * vectors_.parts; first += 2 * lanes) {
    Value* run = is_one_run ? run_from(even, first, 2 * lanes)
                            : b_.CreateShuffleVector(evens, odds, llvm::ArrayRef(in_turn).slice(first, 2 * lanes));
    halves.push_back(instructions_.operation(Op::kCast, even.type(), DType::kI16, {run}));
  }
  return halves;
}

Emitter::Values Emitter::widened(const Values& values) {
  if (vectors_.lanes == 1 || !is_uniform(values)) return values;
  return Values(vectors_.parts, b_.CreateVectorSplat(vectors_.lanes, values[0]));
}

// Branches around an arm that no lane needs, where that is likely: the pieces of a concatenation, and a call of the
// library. Returns nothing for other selections.
Emitter::Values Emitter::select(const Expr& expr) {
  const Expr& condition = expr->operands[0];
  const Expr& a = expr->operands[1];
  const Expr& b = expr->operands[2];
  // A load gives zeros by itself, unless its lanes share one element and not the guard.
  if (is_zero_border(expr) && (varies(a->indices[0].axes()) || !varies(condition->axes))) return value(a);
  if (Values loaded = load_either(expr); !loaded.empty()) return loaded;
  const bool has_pieces = chooses_piece(expr);
  if (!has_pieces && !Instructions::calls_library(a->op, a.type())) return {};

  // What both arms use comes first, or nested selections would repeat it exponentially often.
  HashSet in_a;
  for (const Expr& node : nodes_in(a)) in_a.insert(node.hash());
  for (const Expr& node : nodes_in(b)) {
    if (in_a.contains(node.hash()) && node->op != Op::kHolds) value(node);
  }
  const auto shaped = [&](const Values& values) { return varies(expr->axes) ? widened(values) : values; };
  const Values when_a = value(condition);
  if (has_pieces && is_uniform(when_a)) return branch(expr, when_a[0]);
  Values when_b;
  for (Value* part : when_a) when_b.push_back(b_.CreateNot(part));
  const Values from_a = shaped(lazily(a, when_a));
  Values results = shaped(has_pieces ? lazily(b, when_b) : value(b));
  for (size_t part = 0; part < results.size(); ++part) {
    results[part] = b_.CreateSelect(when_a[part % when_a.size()], from_a[part], results[part]);
  }
  return results;
}

Emitter::Values Emitter::branch(const Expr& choice, Value* condition) {
  llvm::Function* function = b_.GetInsertBlock()->getParent();
  const std::array arms = {llvm::BasicBlock::Create(b_.getContext(), "", function),
                           llvm::BasicBlock::Create(b_.getContext(), "", function)};
  auto* after = llvm::BasicBlock::Create(b_.getContext(), "", function);
  b_.CreateCondBr(condition, arms[0], arms[1]);
  Values merged;
  for (size_t arm = 0; arm < arms.size(); ++arm) {
    b_.SetInsertPoint(arms[arm]);
    scopes_.emplace_back();
    const Expr& tested = choice->operands[0];
    scopes_.back().values = {{tested.hash(), {b_.getInt1(arm == 0)}}, {(~tested).hash(), {b_.getInt1(arm != 0)}}};
    const Values values = varies(choice->axes) ? vectors(choice->operands[1 + arm]) : value(choice->operands[1 + arm]);
    scopes_.pop_back();
    b_.CreateBr(after);
    for (size_t part = 0; part < values.size(); ++part) {
      if (arm == 0) merged.push_back(llvm::PHINode::Create(values[part]->getType(), 2, "", after));
      llvm::cast<llvm::PHINode>(merged[part])->addIncoming(values[part], b_.GetInsertBlock());
    }
  }
  b_.SetInsertPoint(after);
  return merged;
}

// The value if any lane of `needed` is set, and otherwise zero.
Emitter::Values Emitter::lazily(const Expr& expr, const Values& needed) {
  llvm::BasicBlock* skipped = b_.GetInsertBlock();
  llvm::BasicBlock* computed = nullptr;
  Values values;
  when(instructions_.any_lane(b_.CreateOr(needed)), [&] {
    values = value(expr);
    computed = b_.GetInsertBlock();
  });
  for (Value*& part : values) {
    llvm::PHINode* merged = b_.CreatePHI(part->getType(), 2);
    merged->addIncoming(part, computed);
    merged->addIncoming(llvm::Constant::getNullValue(part->getType()), skipped);
    part = merged;
  }
  return values;
}

Emitter::Values Emitter::holds(const Index& index) {
  const std::optional<Index> stride = varies(index.axes()) ? stride_along(index, vectors_.axis) : std::nullopt;
  Values masks;
  if (!stride || !stride->is_constant() || std::abs(stride->constant_term()) > kSmallStride) {
    for (Value* part : index_vectors(index, b_.getInt64Ty())) masks.push_back(b_.CreateIsNotNeg(part));
    return masks;
  }
  // A border between whole steps, as between the pieces of most concatenations, has all lanes on one side.
  if (std::abs(stride->constant_term()) == 1 && vectors_.is_aligned &&
      exact_quotient(index - *stride * vectors_.axis + (*stride == 1 ? 0 : 1),
                     int64_t{vectors_.lanes} * vectors_.parts))
    return {b_.CreateIsNotNeg(this->index(index))};
  Value* first = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, this->index(index), b_.getInt64(-kLaneRange));
  first = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, first, b_.getInt64(kLaneRange));
  Value* bound = b_.CreateVectorSplat(vectors_.lanes, b_.CreateTrunc(first, b_.getInt32Ty()));
  for (int part = 0; part < vectors_.parts; ++part) {
    masks.push_back(b_.CreateICmpSGE(bound, steps(b_.getInt32Ty(), part, -stride->constant_term())));
  }
  return masks;
}

Emitter::Values Emitter::index_vectors(const Index& index, llvm::Type* element) {
  const auto narrowed = [&](Value* wide) { return b_.CreateTrunc(wide, wide->getType()->getWithNewType(element)); };
  if (!varies(index.axes())) return {narrowed(this->index(index))};
  const std::optional<Index> stride = stride_along(index, vectors_.axis);
  const auto splat = [&](const Index& scalar) {
    return b_.CreateVectorSplat(vectors_.lanes, narrowed(this->index(scalar)));
  };
  Values values;
  for (int part = 0; part < vectors_.parts; ++part) {
    values.push_back(stride ? b_.CreateAdd(splat(index), b_.CreateMul(splat(*stride), steps(element, part, 1)))
                            : narrowed(this->index(index, part)));
  }
  return values;
}

Value* Emitter::known_scalar(const Hash& key) const {
  for (const Scope& scope : scopes_ | std::views::reverse) {
    if (const auto found = scope.scalars.find(key); found != scope.scalars.end()) return found->second;
  }
  return nullptr;
}

// The index in all lanes of a part, or as a scalar in the first lane of the first part.
Value* Emitter::index(const Index& index, int part) {
  const bool is_vector = part != kFirstLane;
  if (is_vector && !varies(index.axes())) return b_.CreateVectorSplat(vectors_.lanes, this->index(index));
  const Hash key = Hash::of(index, part);
  if (Value* known = known_scalar(key)) return known;
  // Terms of outer loops come first, so that their partial sums can leave the inner ones.
  const auto loops_of = [](const ir::Term* term) { return Index(0, {*term}).axes(); };
  std::vector<const ir::Term*> terms;
  for (const ir::Term& term : index.terms()) terms.push_back(&term);
  std::ranges::stable_sort(terms, {}, loops_of);

  Value* sum = nullptr;
  const auto add = [&](Value* term) { sum = sum == nullptr ? term : b_.CreateAdd(sum, term); };
  for (const ir::Term* term : terms) {
    std::vector<ir::AtomPtr> factors = term->factors;
    std::ranges::stable_sort(factors, {}, &ir::Atom::axes);
    Value* product = term->coefficient == 1 ? nullptr : this->index(term->coefficient, part);
    for (const ir::AtomPtr& factor : factors) {
      Value* next = is_vector && !varies(factor->axes) ? this->index(Index(factor), part) : atom(*factor, part);
      product = product == nullptr ? next : b_.CreateMul(product, next);
    }
    add(product);
  }
  if (index.constant_term() != 0 || sum == nullptr) {
    add(llvm::ConstantInt::getSigned(sum == nullptr ? b_.getInt64Ty() : sum->getType(), index.constant_term()));
  }
  return scopes_.back().scalars[key] = sum;
}

Value* Emitter::atom(const ir::Atom& atom, int part) {
  llvm::Type* i64 = b_.getInt64Ty();
  if (atom.is_symbol()) {
    if (set_symbols_.contains(atom.id)) return b_.CreateLoad(i64, b_.CreateConstGEP1_64(i64, symbols_, atom.id), true);
    // Loaded on entry, where it is outside every loop.
    llvm::BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
    llvm::IRBuilder<> at_entry(&entry, entry.begin());
    return at_entry.CreateLoad(i64, at_entry.CreateConstGEP1_64(i64, symbols_, atom.id));
  }
  if (atom.kind == Kind::kValue) return value(expand_math_(*atom.value))[std::max(part, 0)];
  if (atom.kind == Kind::kAxis) {
    if (part == kFirstLane) return axes_[atom.id];
    return b_.CreateAdd(b_.CreateVectorSplat(vectors_.lanes, axes_[atom.id]), steps(i64, part, 1));
  }
  Value* a = index(atom.a, part);
  Value* b = index(atom.b, part);
  if (atom.kind == Kind::kMin) return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b);
  if (atom.kind == Kind::kMax) return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
  // The divisor may be the size of an empty tensor, if nothing uses the result.
  if (!is_non_negative(atom.b - 1)) b = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b, index(1, part));
  // For a < 0, floor(a / b) = ~(~a / b).
  Value* sign = b_.CreateAShr(a, 63);
  Value* quotient =
      is_non_negative(atom.a) ? b_.CreateUDiv(a, b) : b_.CreateXor(b_.CreateUDiv(b_.CreateXor(a, sign), b), sign);
  return atom.kind == Kind::kDiv ? quotient : b_.CreateSub(a, b_.CreateMul(quotient, b));
}

// stride * (the number of each lane of the part).
llvm::Constant* Emitter::steps(llvm::Type* element, int part, int64_t stride) const {
  llvm::SmallVector<llvm::Constant*, 16> lanes;
  for (int lane = 0; lane < vectors_.lanes; ++lane) {
    lanes.push_back(llvm::ConstantInt::getSigned(element, stride * (part * vectors_.lanes + lane)));
  }
  return llvm::ConstantVector::get(lanes);
}

}  // namespace xlalite::cpu
