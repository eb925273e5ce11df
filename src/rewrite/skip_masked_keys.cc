// The pass assumes a fixed bound on the scores. The hidden keys then follow from the mask alone, and are counted once
// for a constant mask. Each call tests that its scores are within the bound and that its values are finite. Otherwise
// all keys are live, and a NaN behind the mask shows as it does in TensorFlow.
#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>
#include <set>

#include "ir/rewrite.h"
#include "rewrite/masked_softmax.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// With the usual scale of 1/8, even a mask of -10,000 hides such a score.
constexpr double kLargestScore = 1 << 15;
struct Attention : MaskedSoftmax {
  Expr skipped_keys = {};  // The hidden ones, or 0 if the scores are not within the bound.
};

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
    std::optional<MaskedSoftmax> softmax = masked_softmax_of(powers, behind_scores_, is_scores);
    const auto is_taken = [&](const Tensor& tensor) { return members_.contains(tensor.hash()); };
    if (!softmax || std::ranges::any_of(softmax->logits, is_taken)) return;
    Attention* attention = &attentions_.emplace_back(*std::move(softmax));
    for (const Tensor& tensor : attention->logits) members_[tensor.hash()] = {attention, Role::kLogits};
    members_[attention->peak.hash()] = {attention, Role::kFold};
    members_[powers.hash()] = {attention, Role::kWeights};
  }

  // A finite factor keeps a zero. The sum of the powers is finite, and at least 1.
  bool is_total(const Expr& value, const Attention& attention) const {
    const Expr powers = attention.powers(attention.powers->axes);
    return value->op == Op::kLoad && member(value->source, Role::kFold) != nullptr && value->source->body == powers &&
           value->source->fold == Op::kAdd && value->indices == axes_of(value->source.shape());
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
    if (original == attention.scores()) {
      const Product product = product_of(tensor).value();
      const Expr terms = cast(DType::kF32, index_value(element_count(extents_of(reduced_axes(tensor)))));
      const Expr bound = largest_magnitude(product.left->source) * largest_magnitude(product.right->source) * terms;
      const Tensor is_within = map({}, [&](const Indices&) { return bound < 0.9 * kLargestScore; });
      attention.skipped_keys = select(is_within({}), attention.hidden_keys(constant(DType::kF32, kLargestScore)), 0.0);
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
