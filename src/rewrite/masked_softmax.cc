#include "rewrite/masked_softmax.h"

#include <algorithm>
#include <cmath>

#include "ir/contraction.h"
#include "ir/rewrite.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;

constexpr double kLeastExponent = -128;  // Below it, the power of a float32 is 0.
// A row ends with a whole step of the widest vector loop. Its sum then has the same order as if nothing were skipped.
constexpr int kKeysOfABlock = 64;
constexpr size_t kMostMapsBeforeSoftmax = 16;

// Whether each element of `value` only rises, or only falls, with that of `score`.
bool is_monotonic(const Expr& value, const Expr& score) {
  HashSet followers;
  followers.insert(score.hash());
  for (const Expr& node : nodes_in(value)) {
    const auto follows = [&](const Expr& operand) { return followers.contains(operand.hash()); };
    const auto count = std::ranges::count_if(node->operands, follows);
    if (count == 0) continue;
    constexpr Op kMonotonic[] = {Op::kCast, Op::kNeg, Op::kTanh, Op::kAdd, Op::kSub, Op::kMul, Op::kMax, Op::kMin};
    const bool is_kept = node->op == Op::kSelect ? !follows(node->operands[0])
                         : node->op == Op::kDiv  ? !follows(node->operands[1])
                                                 : count == 1 && std::ranges::count(kMonotonic, node->op) > 0;
    if (!is_kept || !is_float(node.type())) return false;
    followers.insert(node.hash());
  }
  return true;
}

// Whether the logit has a mask, or some other bias that costs little to look through.
bool may_hide_keys(const Expr& logit, const Expr& score, const Indices& axes) {
  constexpr double kMaskValue = -1000;
  AxisSet of_mask = 0;
  bool varies = false;
  bool has_mask_value = false;
  for (const Expr& node : nodes_in(logit)) {
    has_mask_value |= node.is_constant() && is_float(node.type()) && node->constant.as_double() <= kMaskValue;
    if (node == score || node->indices.empty()) continue;
    of_mask |= node->axes;
    varies |= node->op == Op::kLoad && node->source->varies == Varies::kWithCalls;
  }
  const auto shares_it = [&](const Index& axis) {
    return (axis.axes() & ~of_mask) != 0 && axis.as_atom()->extent() != 1;
  };
  return (of_mask & axes.back().axes()) != 0 && (has_mask_value || !varies || std::ranges::any_of(axes, shares_it));
}

bool is_own_element(const Expr& read, const Indices& axes) {
  return read->op == Op::kLoad && read->indices == axes && axes_of(read->source.shape()) == axes;
}

}  // namespace

// Their highest logit is too far below the lowest value of the row's peak.
Expr MaskedSoftmax::hidden_keys(const Expr& largest_score) const {
  const Indices& axes = powers->axes;
  const auto with_score = [&](const Expr& value) {
    const auto read = [&](const Tensor& source, const Indices& position, const Expr& guard) {
      return source == score->source ? value : load(source, position, guard);
    };
    return Rewriter({.load = read})(logit);
  };
  const Expr lowest = min(with_score(-largest_score), with_score(largest_score));
  const Expr highest = max(with_score(-largest_score), with_score(largest_score));
  Indices rows;
  std::ranges::copy_if(std::span(axes).first(axes.size() - 1), std::back_inserter(rows),
                       [&](const Index& axis) { return depends_on(highest, axis); });
  const Index& keys = axes.back().as_atom()->extent();
  const auto along_keys = [&](Op fold, const Expr& body) {
    return reduce(fold, extents_of(rows), {keys}, [&](const Indices& i, const Indices& k) {
      return Rewriter({.leaf = replacing(joined({rows, {axes.back()}}), joined({i, k}))})(body);
    })(rows);
  };
  const Expr least_peak = along_keys(Op::kMax, lowest);
  const Expr is_a_number = (highest < INFINITY) & (abs(least_peak) < INFINITY);
  const Expr behind = cast(DType::kI32, index_value(keys - 1 - axes.back()));
  const Expr last = cast(DType::kI32, index_value(keys - 1));
  const Expr hidden =
      along_keys(Op::kMin, select(is_a_number, select(highest - least_peak < kLeastExponent, last, behind), 0.0));
  return max(last - ((last - hidden) | (kKeysOfABlock - 1)), 0.0);
}

Expr MaskedSoftmax::is_live(const Expr& skipped_keys, const Indices& position) const {
  const Index skipped = Index::of_value(Rewriter({.leaf = replacing(powers->axes, position)})(skipped_keys));
  return holds(powers.shape().back() - 1 - skipped - position.back());
}

std::optional<MaskedSoftmax> masked_softmax_of(const Tensor& powers, const HashSet& behind_scores,
                                               const std::function<bool(const Tensor&)>& is_scores) {
  if (powers->kind != TensorKind::kMap || powers.type() != DType::kF32 || powers->body->op != Op::kExp ||
      powers.rank() < 2)
    return std::nullopt;
  const Indices& axes = powers->axes;
  Expr exponent = powers->body->operands[0];
  if (is_own_element(exponent, axes) && exponent->source->kind == TensorKind::kMap)
    exponent = Expr(exponent->source->body);
  if (exponent->op != Op::kSub) return std::nullopt;
  Expr logit = exponent->operands[0];
  const Expr& peak = exponent->operands[1];
  if (peak->op != Op::kLoad || peak->indices != part(axes, 0, powers.rank() - 1) || peak->source->axes != axes ||
      peak->source->body != logit || (peak->source->fold != Op::kMax && peak->source->fold != Op::kMaxNumber))
    return std::nullopt;
  for (std::vector<Tensor> logits; logits.size() <= kMostMapsBeforeSoftmax;) {
    std::vector<Expr> reads = loads_in(logit);
    std::erase_if(reads, [&](const Expr& read) { return !behind_scores.contains(read->source.hash()); });
    if (reads.size() != 1 || !is_own_element(reads[0], axes)) break;
    const Tensor& source = logits.emplace_back(reads[0]->source);
    if (is_scores(source)) {
      if (!is_monotonic(logit, reads[0]) || !may_hide_keys(logit, reads[0], axes)) break;
      return MaskedSoftmax{powers, peak->source, std::move(logits), logit, reads[0]};
    }
    if (source->kind != TensorKind::kMap) break;
    logit = Rewriter({.load = [&](const Tensor& from, const Indices& at, const Expr& guard) {
      return from == source ? source->body : load(from, at, guard);
    }})(logit);
  }
  return std::nullopt;
}

Expr largest_magnitude(const Tensor& tensor) {
  return reduce(Op::kMax, {}, tensor.shape(),
                [&](const Indices&, const Indices& k) { return abs(cast(DType::kF32, tensor(k))); })({});
}

}  // namespace xlalite::rewrite
