// Ends each row of attention at its last key that can count. For causal attention, that is half of the work.
//
//   scores = reduce add [i, j] [d] q * k               only_where(live, q * k)
//   logits = map [i, j] select(mask, scores, -1e9)     only_where(live, ...)
//   peak   = reduce max [i] [j] logits                 select(live, logits, -inf)
//   powers = map [i, j] exp(logits - peak)             select(live, ..., 0)
//   out    = reduce add [i, d] [j] weights * v         only_where(live, weights * v)
//
// A key cannot count if its power is 0 for any scores within a bound. That follows from the mask alone, so it is
// computed once for a constant mask. Each call tests that its scores are within the bound and that its values are
// finite. Otherwise all keys are live, and a NaN behind the mask shows as it does in TensorFlow.
#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>
#include <set>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// Fewer keys are only a few panels, and would not pay for the tests.
constexpr int64_t kLeastKeys = 256;
// With the usual scale of 1/8, even a mask of -10,000 hides such a score.
constexpr double kLargestScore = 1 << 15;
constexpr double kLeastExponent = -128;  // Below it, the power of a float32 is 0.
// A row ends with a whole step of the widest vector loop. Its sum then has the same order as if nothing were skipped.
constexpr int kKeysOfABlock = 64;
constexpr size_t kMostMapsBeforeSoftmax = 8;

Indices own_axes(const Tensor& tensor) { return part(tensor->axes, 0, tensor.rank()); }

Expr largest_magnitude(const Tensor& tensor) {
  return reduce(Op::kMax, {}, tensor.shape(),
                [&](const Indices&, const Indices& k) { return abs(cast(DType::kF32, tensor(k))); })({});
}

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

// A softmax of masked scores. Its keys are the last axis.
struct Attention {
  // For the axes of `powers` at this position.
  Expr is_live(const Expr& skipped_keys, const Indices& position) const {
    const Index skipped = Index::of_value(Rewriter({.leaf = replacing(powers->axes, position)})(skipped_keys));
    return holds(powers.shape().back() - 1 - skipped - position.back());
  }

  Tensor scores;
  Tensor powers;
  Expr hidden_keys;        // At the end of the row, if the scores are within the bound.
  Expr skipped_keys = {};  // The same, or 0 if they are not.
};

// The keys at the end of each row whose logit is too far below the row's peak.
Expr count_hidden_keys(const Expr& logit, const Expr& score, const Indices& axes) {
  const auto with_score = [&](double value) {
    const auto read = [&](const Tensor& source, const Indices& position, const Expr& guard) {
      return source == score->source ? constant(score.type(), value) : load(source, position, guard);
    };
    return Rewriter({.load = read})(logit);
  };
  const Expr lowest = min(with_score(-kLargestScore), with_score(kLargestScore));
  const Expr highest = max(with_score(-kLargestScore), with_score(kLargestScore));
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

class KeySkipper {
 public:
  explicit KeySkipper(const Graph& graph) : graph_(graph), order_(tensors_in_order(graph)) {
    for (const Tensor& tensor : order_) {
      const auto follows = [&](const Tensor& operand) { return behind_scores_.contains(operand.hash()); };
      if (is_scores(tensor) || std::ranges::any_of(tensor->operands, follows)) behind_scores_.insert(tensor.hash());
      if (!behind_scores_.contains(tensor.hash()) || !tensor->has_free_loops()) continue;
      find_softmax(tensor);
      find_user_of_zeros(tensor);
    }
    // Without a product of values, it is a loss or a classifier, whose mask hides little.
    std::set<const Attention*> with_values;
    for (const auto& [hash, member] : members_) {
      if (member.role == Role::kOutput) with_values.insert(member.attention);
    }
    std::erase_if(members_, [&](const auto& entry) { return !with_values.contains(entry.second.attention); });
    note_full_readers();
  }

  Graph run() {
    if (members_.empty()) return graph_;
    return rewrite_tensors(graph_, [&](const Tensor& tensor, const Tensor& original) {
      const auto member = members_.find(original.hash());
      return member == members_.end() ? tensor : bounded(tensor, original, member->second);
    });
  }

 private:
  enum class Role : uint8_t {
    kLogits,   // The scores, or a map between them and the softmax.
    kWeights,  // A map that is 0 at hidden keys.
    kFold,     // A reduction along the keys, to which hidden ones add nothing.
    kOutput,   // The product of weights with the values.
  };
  struct Member {
    Attention* attention;
    Role role;
  };

  // A product with weights is a dense layer, from whose result a mask may well follow.
  static bool is_scores(const Tensor& tensor) {
    const auto is_data = [](const Tensor& operand) { return operand->varies == Varies::kWithCalls; };
    if (tensor.type() != DType::kF32 || tensor.rank() < 2 || typical(tensor.shape().back()) < kLeastKeys ||
        !std::ranges::all_of(tensor->operands, is_data))
      return false;
    // For a few queries, testing the keys and the values would take as long as the products.
    const std::optional<Product> product = product_of(tensor);
    return product && uses_each_often(*product, product->right);
  }

  const Member* member(const Tensor& tensor, Role role) const {
    const auto found = members_.find(tensor.hash());
    return found != members_.end() && found->second.role == role ? &found->second : nullptr;
  }

  void find_softmax(const Tensor& powers) {
    if (powers->kind != TensorKind::kMap || powers.type() != DType::kF32 || powers->body->op != Op::kExp ||
        powers.rank() < 2 || powers->body->operands[0]->op != Op::kSub)
      return;
    const Indices& axes = powers->axes;
    Expr logit = powers->body->operands[0]->operands[0];
    const Expr& peak = powers->body->operands[0]->operands[1];
    if (peak->op != Op::kLoad || peak->indices != part(axes, 0, powers.rank() - 1) || peak->source->axes != axes ||
        peak->source->body != logit || (peak->source->fold != Op::kMax && peak->source->fold != Op::kMaxNumber))
      return;
    std::vector<Tensor> chain;
    Expr score;
    while (!score) {
      std::vector<Expr> reads = loads_in(logit);
      std::erase_if(reads, [&](const Expr& read) { return !behind_scores_.contains(read->source.hash()); });
      if (reads.size() != 1 || reads[0]->indices != axes || own_axes(reads[0]->source) != axes ||
          members_.contains(reads[0]->source.hash()) || chain.size() > kMostMapsBeforeSoftmax)
        return;
      const Tensor& source = chain.emplace_back(reads[0]->source);
      if (is_scores(source)) {
        score = reads[0];
      } else if (source->kind == TensorKind::kMap) {
        logit = Rewriter({.load = [&](const Tensor& from, const Indices& at, const Expr& guard) {
          return from == source ? source->body : load(from, at, guard);
        }})(logit);
      } else {
        return;
      }
    }
    if (!is_monotonic(logit, score) || !may_hide_keys(logit, score, axes)) return;
    Attention* attention = &attentions_.emplace_back(score->source, powers, count_hidden_keys(logit, score, axes));
    for (const Tensor& tensor : chain) members_[tensor.hash()] = {attention, Role::kLogits};
    members_[peak->source.hash()] = {attention, Role::kFold};
    members_[powers.hash()] = {attention, Role::kWeights};
  }

  // A finite factor keeps a zero. The sum of the powers is finite, and at least 1.
  bool is_total(const Expr& value, const Attention& attention) const {
    const Expr powers = attention.powers(attention.powers->axes);
    return value->op == Op::kLoad && member(value->source, Role::kFold) != nullptr && value->source->body == powers &&
           value->source->fold == Op::kAdd && value->indices == own_axes(value->source);
  }

  bool is_finite(const Expr& value, const Attention& attention) const {
    if (value.is_constant()) return std::isfinite(value->constant.as_double());
    if (value->op == Op::kCast) return value->operands[0].type() == DType::kBool;
    const bool is_own_row =
        value->op == Op::kLoad && value->source->kind == TensorKind::kMap && value->indices == value->source->axes;
    const Expr& quotient = is_own_row ? value->source->body : value;
    return quotient->op == Op::kDiv && quotient->operands[0] == constant(value.type(), 1) &&
           is_total(quotient->operands[1], attention);
  }

  bool is_zero_where_hidden(const Expr& value, const Attention& attention) const {
    HashSet zeros;
    for (const Expr& node : nodes_in(value)) {
      const std::vector<Expr>& x = node->operands;
      const auto is_zero = [&](int at) { return zeros.contains(x[at].hash()); };
      const Member* weights = node->op == Op::kLoad ? member(node->source, Role::kWeights) : nullptr;
      if (node == constant(node.type(), 0) ||
          (weights != nullptr && weights->attention == &attention && node->indices == attention.powers->axes) ||
          (node->op == Op::kCast && is_zero(0)) || (node->op == Op::kSelect && is_zero(1) && is_zero(2)) ||
          (node->op == Op::kMul &&
           ((is_zero(0) && is_finite(x[1], attention)) || (is_zero(1) && is_finite(x[0], attention)))) ||
          (node->op == Op::kDiv && is_zero(0) &&
           (is_total(x[1], attention) || (x[1].is_constant() && std::abs(x[1]->constant.as_double()) > 0))))
        zeros.insert(node.hash());
    }
    return zeros.contains(value.hash());
  }

  void find_user_of_zeros(const Tensor& tensor) {
    for (const Tensor& operand : tensor->operands) {
      const Member* weights = member(operand, Role::kWeights);
      if (weights == nullptr || members_.contains(tensor.hash())) continue;
      Attention* attention = weights->attention;
      if (const std::optional<Product> product = product_of(tensor)) {
        if (product->left->source == operand && sums_over_keys(*product))
          members_[tensor.hash()] = {attention, Role::kOutput};
      } else if (tensor->axes == operand->axes && tensor.rank() + 1 >= operand.rank() && tensor->fold == Op::kAdd &&
                 is_float(tensor.type()) && is_zero_where_hidden(tensor->body, *attention)) {
        members_[tensor.hash()] = {attention, tensor->kind == TensorKind::kMap ? Role::kWeights : Role::kFold};
      }
    }
  }

  static bool sums_over_keys(const Product& product) {
    const Indices& position = product.left->indices;
    const auto reduced = reduced_axes(product.tensor);
    const auto has_terms = [&](const Index& index) { return (index.axes() >> product.tensor.rank()) != 0; };
    return product.terms().size() == 1 && position.back() == flat_offset(reduced, extents_of(reduced)) &&
           std::ranges::count_if(position, has_terms) == 1 && product.left->operands[0].is_true();
  }

  // Notes the tensors of which some reader needs the elements at hidden keys.
  void note_full_readers() {
    for (const Tensor& output : graph_.outputs) fully_read_.insert(output.hash());
    for (const Tensor& tensor : order_ | std::views::reverse) {
      const auto own = members_.find(tensor.hash());
      const bool is_bounded = own != members_.end() && own->second.role != Role::kOutput &&
                              (own->second.role != Role::kLogits || !fully_read_.contains(tensor.hash()));
      for (const Expr& read : tensor->body ? loads_in(tensor->body) : std::vector<Expr>()) {
        const auto other = members_.find(read->source.hash());
        const bool skips_the_same = is_bounded && other != members_.end() &&
                                    other->second.attention == own->second.attention && read->indices == tensor->axes;
        if (!skips_the_same) fully_read_.insert(read->source.hash());
      }
      for (const Tensor& operand : tensor->body ? std::vector<Tensor>() : tensor->operands)
        fully_read_.insert(operand.hash());
    }
  }

  Tensor bounded(const Tensor& tensor, const Tensor& original, const Member& member) {
    Attention& attention = *member.attention;
    const Expr& body = tensor->body;
    if (original == attention.scores) {
      const Product product = product_of(tensor).value();
      const Expr terms = cast(DType::kF32, index_value(element_count(extents_of(reduced_axes(tensor)))));
      const Expr bound = largest_magnitude(product.left->source) * largest_magnitude(product.right->source) * terms;
      const Tensor is_within = map({}, [&](const Indices&) { return bound < 0.9 * kLargestScore; });
      attention.skipped_keys = select(is_within({}), attention.hidden_keys, 0.0);
    }
    if (member.role == Role::kOutput) {
      const Product product = product_of(tensor).value();
      const Expr skipped = select(largest_magnitude(product.right->source) < INFINITY, attention.skipped_keys, 0.0);
      Indices position = product.left->indices;
      position.back() = product.terms()[0] * product.elements.terms;
      return with_body(tensor, only_where(attention.is_live(skipped, position), body));
    }
    const Expr is_live = attention.is_live(attention.skipped_keys, part(tensor->axes, 0, attention.powers.rank()));
    if (member.role == Role::kFold)
      return with_body(tensor, select(is_live, body, constant(identity_of(tensor->fold, tensor.type()).value())));
    if (!fully_read_.contains(original.hash())) return with_body(tensor, only_where(is_live, body));
    return member.role == Role::kWeights ? with_body(tensor, select(is_live, body, 0.0)) : tensor;
  }

  const Graph& graph_;
  std::vector<Tensor> order_;
  HashSet behind_scores_;
  std::deque<Attention> attentions_;
  HashMap<Member> members_;
  HashSet fully_read_;
};

}  // namespace

Graph skip_masked_keys(const Graph& graph, const Machine& /*machine*/) { return KeySkipper(graph).run(); }

}  // namespace xlalite::rewrite
