// Einsum, as one sum of products and a transpose.
#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// A letter, or for an axis under the ellipsis its distance from the last of those, negated.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

// The subscripts of the inputs, and last those of the output. Empty if the equation has another form.
std::vector<std::string> subscripts_of(const std::string& equation) {
  constexpr size_t kLongest = 256;
  static const auto& form = *new std::regex(
      R"(([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)(?:,([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*))?->([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*))");
  std::smatch match;
  if (equation.size() > kLongest || !std::regex_match(equation, match, form)) return {};
  if (!match[2].matched) return {match[1], match[3]};
  return {match[1], match[2], match[3]};
}

int letters_in(const std::string& subscript) {
  return static_cast<int>(std::ssize(subscript) - std::ranges::count(subscript, '.'));
}

Labels labels_of(const std::string& subscript, int under_ellipsis) {
  Labels labels;
  for (size_t at = 0; at < subscript.size(); ++at) {
    if (subscript[at] != '.') labels.push_back(subscript[at]);
    for (int left = at == subscript.find('.') ? under_ellipsis : 0; left > 0; --left) labels.push_back(-left);
  }
  return labels;
}

struct Operand {
  Tensor tensor;
  Labels labels;
};

class Einsum {
 public:
  explicit Einsum(OpContext& op) : op_(op) {
    const std::vector<std::string> subscripts = subscripts_of(op.attribute<std::string>("equation"));
    op.require(subscripts.size() == op.inputs().size() + 1, "the equation is not for {} inputs", op.inputs().size());
    int most_under_ellipsis = 0;
    for (const Tensor& input : op.inputs()) {
      const std::string& subscript = subscripts[operands_.size()];
      const int unnamed = input.rank() - letters_in(subscript);
      op.require(unnamed == 0 || (unnamed > 0 && subscript.find('.') != std::string::npos),
                 "'{}' does not fit the shape {}", subscript, input.shape());
      most_under_ellipsis = std::max(most_under_ellipsis, unnamed);
      operands_.push_back({converted(input, accumulation_type(input.type())), labels_of(subscript, unnamed)});
      note_sizes(operands_.back());
    }
    output_ = labels_of(subscripts.back(), most_under_ellipsis);
    for (const int label : output_) op.require(sizes_.contains(label), "a label of the output is in no input");
    op.require(most_under_ellipsis == 0 || has(output_, -1), "the output lacks the ellipsis");
  }

  Tensor result() const {
    const Operand product = operands_.size() == 1 ? summed(operands_, output_) : multiplied();
    Axes order;
    for (const int label : output_)
      order.push_back(static_cast<int>(std::ranges::find(product.labels, label) - product.labels.begin()));
    return converted(transposed(product.tensor, order), op_.input(0).type());
  }

 private:
  void note_sizes(const Operand& operand) {
    constexpr size_t kMostAxesOfADiagonal = 6;  // TensorFlow has no kernel for more.
    const size_t distinct = std::set(operand.labels.begin(), operand.labels.end()).size();
    op_.require(distinct == operand.labels.size() || distinct <= kMostAxesOfADiagonal, "a diagonal has {} axes",
                distinct);
    for (int axis = 0; axis < operand.tensor.rank(); ++axis) {
      const Index& size = operand.tensor.dim(axis);
      const auto [known, is_new] = sizes_.try_emplace(operand.labels[axis], size);
      if (operand.labels[axis] < 0) {
        known->second = op_.assumptions().broadcast_size(known->second, size);
      } else {
        op_.require_equal({known->second}, {size}, "the sizes of a label");
      }
    }
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // The product of the factors, summed over all labels but `kept`.
  Operand summed(const std::vector<Operand>& factors, const Labels& kept) const {
    Labels all = kept;
    for (const Operand& factor : factors)
      std::ranges::copy_if(factor.labels, std::back_inserter(all), [&](int label) { return !has(all, label); });
    const auto term = [&](const Indices& i, const Indices& k) {
      const Indices axes = joined({i, k});
      Expr product;
      for (const auto& [tensor, labels] : factors) {
        Indices position;
        for (const int label : labels) position.push_back(axes[std::ranges::find(all, label) - all.begin()]);
        const Expr element = tensor(broadcast_position(op_, tensor.shape(), shape_of(labels), position));
        product = product ? product * element : element;
      }
      return product;
    };
    return {ir::reduce(Op::kAdd, shape_of(kept), tail(shape_of(all), static_cast<int>(kept.size())), term), kept};
  }

  // A label that only one operand has is summed first.
  Operand without_own_labels(const Operand& operand, const Operand& other) const {
    Labels kept;
    bool has_own = false;
    for (const int label : operand.labels) {
      const bool is_needed = has(output_, label) || has(other.labels, label);
      has_own |= !is_needed;
      if (is_needed && !has(kept, label)) kept.push_back(label);
    }
    return has_own ? summed({operand}, kept) : operand;
  }

  // In the order of a batch of matrices, which is the order in which kernels can share it with a softmax.
  Operand multiplied() const {
    std::vector<Operand> factors = {without_own_labels(operands_[0], operands_[1]),
                                    without_own_labels(operands_[1], operands_[0])};
    if (!output_.empty() && !has(factors[1].labels, output_.back())) std::swap(factors[0], factors[1]);
    Labels order = output_;
    std::ranges::stable_sort(order, {}, [&](int label) {
      return !has(factors[0].labels, label) ? 2 : has(factors[1].labels, label) ? 0 : 1;
    });
    return summed(factors, order);
  }

  OpContext& op_;
  std::vector<Operand> operands_;
  Labels output_;
  std::map<int, Index> sizes_;
};

Results einsum(OpContext& op) { return Einsum(op).result(); }

std::string refuse_other_equations(const graph::Node& node) {
  const std::vector<std::string> subscripts = subscripts_of(node.attribute<std::string>("equation"));
  if (subscripts.empty()) return "its equation is not made of letters and ellipses";
  const auto repeats = [&](char label) { return label != '.' && std::ranges::count(subscripts.back(), label) > 1; };
  return std::ranges::any_of(subscripts.back(), repeats) ? "its output repeats a label" : "";
}

constexpr OpRule kEinsumOps[] = {
    {"Einsum", kNoCategory, kNumbers, einsum, Work::kHeavy, {}, {}, refuse_other_equations}};

}  // namespace

std::span<const OpRule> einsum_ops() { return kEinsumOps; }

}  // namespace xlalite::ops
