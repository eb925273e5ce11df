#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/contraction.h"
#include "ir/rewrite.h"
#include "rewrite/loop_passes.h"
#include "rewrite/magnitudes.h"
#include "rewrite/masked_softmax.h"
#include "schedule/cost.h"
#include "schedule/product.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using namespace schedule;

// A contraction of one row with a large right factor for each head, as a step of generation has with its cache. With
// more rows, the micro-kernel on a whole cache can be faster than plain loops on a part.
std::optional<Contraction> with_a_cache(const Tensor& tensor) {
  constexpr int64_t kLeastTerms = 1 << 15;  // These take as long as the small kernels that find the unused part.
  const std::optional<Contraction> found = contraction_of(tensor);
  if (!found || tensor.type() != DType::kF32 || tensor->body->op != Op::kMul || !found->multiplies_loads() ||
      bounding_axes(tensor->axes) != 0 || iterations_of(tensor) < kLeastTerms)
    return std::nullopt;
  const Contraction product =
      bytes_of(found->left->source) < bytes_of(found->right->source) ? *found : found->transposed();
  const bool is_for_heads =
      product.axes(Contraction::Role::kRow).empty() && !product.axes(Contraction::Role::kBatch).empty();
  return is_for_heads && product.left->operands[0].is_true() ? std::optional(product) : std::nullopt;
}

bool has_many_keys(const Contraction& product, const Index& axis) {
  return typical(axis.as_atom()->extent()) >= kLeastKeys && depends_on(product.right, axis);
}

bool is_step_of_scores(const Tensor& tensor) {
  const std::optional<Contraction> product = with_a_cache(tensor);
  return product && tensor.rank() > 1 && has_many_keys(*product, tensor->axes[tensor.rank() - 1]);
}

Tensor only_live_terms(const Contraction& product, const Expr& is_live) {
  return with_body(product.tensor, only_where(is_live, apply(Op::kTerm, {product.left, product.right})));
}

// What one iteration reads of caches, if it skips nothing.
double elements_of_caches(const While& loop) {
  double elements = 0;
  for_each_assign(loop.body, [&](const Assign& assign) {
    for (const Tensor& tensor : tensors_in_order(assign.graph))
      elements += with_a_cache(tensor) ? iterations_of(tensor) : 0;
  });
  return elements;
}

class CacheSkipper {
 public:
  CacheSkipper(const Graph& graph, Magnitudes& magnitudes) : magnitudes_(magnitudes), readers_(count_readers(graph)) {
    HashSet behind_scores;
    for (const Tensor& tensor : tensors_in_order(graph)) {
      const auto follows = [&](const Tensor& operand) { return behind_scores.contains(operand.hash()); };
      if (is_step_of_scores(tensor) || std::ranges::any_of(tensor->operands, follows))
        behind_scores.insert(tensor.hash());
      const std::optional<MaskedSoftmax> softmax = masked_softmax_of(tensor, behind_scores, is_step_of_scores);
      if (softmax) skip_keys(*softmax);
      const auto has_weights = [&](const Tensor& operand) { return weights_.contains(operand.hash()); };
      if (softmax || (tensor->kind == TensorKind::kMap && std::ranges::any_of(tensor->operands, has_weights)))
        weights_.insert(tensor.hash());
      if (const std::optional<Contraction> product = with_a_cache(tensor)) skip_values(*product);
    }
  }

  // By the tensors that they stand for. They read the graph's own tensors.
  const HashMap<Tensor>& replacements() const { return replacements_; }

 private:
  // A hidden key gets a score of 0, which is within the bound.
  void skip_keys(const MaskedSoftmax& softmax) {
    // The first of the logits goes to the peak and to the exponent.
    for (int readers = 2; const Tensor& logits : softmax.logits) {
      if (readers_[logits.hash()] != std::exchange(readers, 1)) return;
    }
    const Tensor& exponents = softmax.powers->operands[0];
    if (softmax.powers->operands.size() != 1 || readers_[exponents.hash()] != 1) return;
    const Contraction product = with_a_cache(softmax.scores()).value();
    const Expr largest_key = magnitudes_.bound_of(product.right->source);
    if (!largest_key) return;
    constexpr double kRoomForRounding = 1.1;
    const Expr terms = cast(DType::kF32, index_value(element_count(extents_of(reduced_axes(product.tensor)))));
    const Tensor bound = map({}, [&](const Indices&) {
      return largest_magnitude(product.left->source) * largest_key * terms * kRoomForRounding;
    });
    const Expr is_live =
        softmax.is_live(select(bound({}) < INFINITY, softmax.hidden_keys(bound({})), 0.0), softmax.powers->axes);
    const Tensor live = only_live_terms(product, is_live);
    replacements_[product.tensor.hash()] =
        map(live.shape(), [&](const Indices& i) { return select(is_live, live(i), 0.0); });
  }

  // Finite values add nothing behind a row's last weight that is not 0.
  void skip_values(const Contraction& product) {
    const Indices depth = product.axes(Contraction::Role::kDepth);
    const Tensor& weights = product.left->source;
    const Indices& position = product.left->indices;
    if (depth.size() != 1 || !has_many_keys(product, depth[0]) || position.empty() || position.back() != depth[0] ||
        std::ranges::count_if(position, [&](const Index& index) { return (index.axes() & depth[0].axes()) != 0; }) !=
            1 ||
        !weights_.contains(weights.hash()))
      return;
    const Expr largest_value = magnitudes_.bound_of(product.right->source);
    if (!largest_value) return;
    const int last = weights.rank() - 1;
    const Index& keys = weights.dim(last);
    const Tensor unused =
        reduce(Op::kMin, part(weights.shape(), 0, last), {keys}, [&](const Indices& i, const Indices& k) {
          const auto count = [](const Index& index) { return cast(DType::kI32, index_value(index)); };
          return select(not_equal(weights(joined({i, k})), 0.0), count(keys - 1 - k[0]), count(keys));
        });
    const Index skipped = Index::of_value(select(largest_value < INFINITY, unused(part(position, 0, last)), 0.0));
    replacements_[product.tensor.hash()] = only_live_terms(product, holds(keys - 1 - skipped - depth[0]));
  }

  Magnitudes& magnitudes_;
  HashMap<int> readers_;
  HashSet weights_;  // The powers of each masked softmax, and the maps behind them.
  HashMap<Tensor> replacements_;
};

// A replacement reads tensors that are themselves behind earlier ones, so it is rebuilt like the rest.
Graph with_replacements(Graph graph, const HashMap<Tensor>& replacements) {
  HashMap<Tensor> rebuilt;
  const auto current = [&](const Tensor& tensor) { return tensor->is_computed() ? rebuilt.at(tensor.hash()) : tensor; };
  const auto read = [&](const Tensor& source, const Indices& at, const Expr& guard) {
    return load(current(source), at, guard);
  };
  const std::function<void(const Tensor&)> rebuild = [&](const Tensor& tensor) {
    if (!tensor->is_computed() || rebuilt.contains(tensor.hash())) return;
    const auto replacement = replacements.find(tensor.hash());
    const Tensor& source = replacement == replacements.end() ? tensor : replacement->second;
    for (const Tensor& operand : source->operands) rebuild(operand);
    const Labelling labelling(tensor->label);
    rebuilt[tensor.hash()] =
        source->body ? with_body(source, Rewriter({.load = read})(source->body)) : with_arguments(source, current);
  };
  for (const Tensor& tensor : tensors_in_order(graph)) rebuild(tensor);
  for (Tensor& output : graph.outputs) output = current(output);
  for (Tensor& check : graph.checks) check = current(check);
  return graph;
}

}  // namespace

Program skip_unused_cache(Program program) {
  int next_variable = first_unused_variable(program);
  rewrite_loops(program.statements, [&](While& loop, Statements& before, Statements& /*after*/) {
    if (has_set(loop.body)) return;
    Magnitudes magnitudes(loop, before, next_variable, 2 * elements_of_caches(loop));
    std::vector<std::pair<Assign*, HashMap<Tensor>>> changes;
    change_assigns(loop.body, [&](Assign& assign) {
      changes.emplace_back(&assign, CacheSkipper(assign.graph, magnitudes).replacements());
    });
    magnitudes.add_to_loop();
    for (const auto& [assign, replacements] : changes) {
      if (!replacements.empty()) assign->graph = with_replacements(assign->graph, replacements);
    }
  });
  return program;
}

}  // namespace xlalite::rewrite
