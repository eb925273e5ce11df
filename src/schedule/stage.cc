#include "schedule/stage.h"

#include <algorithm>
#include <ranges>

#include "ir/rewrite.h"
#include "schedule/rare_sum.h"
#include "schedule/skinny_product.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

std::vector<Read> reads_of(const Tensor& tensor) {
  std::vector<Read> reads;
  if (!tensor->has_free_loops()) {
    for (const Tensor& operand : tensor->operands) reads.push_back({.source = operand, .bytes = bytes_of(operand)});
    return reads;
  }
  const std::optional<RareSum> rare = rare_sum_of(tensor);
  const std::vector<Expr> seldom = rare ? loads_in(rare->term) : std::vector<Expr>();
  for (const Expr& load : loads_in(tensor->body)) {
    auto read = std::ranges::find(reads, load->source, &Read::source);
    if (read == reads.end()) read = reads.insert(read, {.source = load->source});
    const auto aligned = std::ranges::mismatch(load->indices, tensor->axes).in1 - load->indices.begin();
    read->aligned_axes = std::min(read->aligned_axes, static_cast<int>(aligned));
    if (std::ranges::count(seldom, load) > 0) continue;
    read->bytes = std::min(read->bytes + iterations_of(tensor) * size_of(load.type()), bytes_of(load->source));
  }
  return reads;
}

// Many short axes make vectors only once they are merged, and a nest can merge only those that all its members walk
// through as one.
bool merge_alike(const Stage& a, const Stage& b) {
  constexpr int kShortAxes = 4;
  constexpr int64_t kShort = 4;
  constexpr int64_t kLongRun = 64;
  const std::vector<int64_t>& extents = a.profile.extents;
  if (std::ssize(extents) <= kShortAxes || std::ranges::max(std::span(extents).last(kShortAxes)) > kShort) return true;
  const auto run_of = [&](const Stage& stage) { return std::min(collapsed(stage.profile).extents.back(), kLongRun); };
  return run_of(a) == run_of(b);
}

bool can_share_loops(const std::vector<Stage>& stages, const Stage& stage, const Members& nest) {
  const auto splits_alike = [&](int id) {
    const Tensor& other = stages[id].tensor;
    return other->kind == TensorKind::kMap || stage.tensor->kind == TensorKind::kMap ||
           other.rank() == stage.tensor.rank();
  };
  const auto stays_in_registers = [&](const Read& read) {
    return !contains(nest, read.stage) ||
           (read.source->kind == TensorKind::kMap && read.aligned_axes == read.source.rank());
  };
  return !stage.product && !stage.is_skinny && !stages[nest[0]].product && stages[nest[0]].domain == stage.domain &&
         !rare_sum_of(stage.tensor) && !rare_sum_of(stages[nest[0]].tensor) &&
         std::ranges::all_of(nest, splits_alike) && std::ranges::all_of(stage.reads, stays_in_registers) &&
         merge_alike(stages[nest[0]], stage);
}

bool is_window(const Tensor& tensor) {
  if (tensor.rank() < 2) return false;
  const Index& across = tensor->axes[tensor.rank() - 2];
  const auto is_tap = [&](const Expr& node) { return node->op == Op::kMulAdd && (node->axes & across.axes()) != 0; };
  if (std::ranges::count_if(nodes_in(tensor->body), is_tap) < 3) return false;
  Indices next = tensor->axes;
  next[tensor.rank() - 2] = across + 1;
  const std::vector<Expr> reads = loads_in(tensor->body);
  const auto is_shared = [&](const Expr& read) {
    const auto is_same = [&](const Expr& own) { return own->source == read->source && own->indices == read->indices; };
    return (read->axes & across.axes()) != 0 && std::ranges::any_of(reads, is_same);
  };
  return std::ranges::any_of(loads_in(body_at(tensor, next)), is_shared);
}

Stage stage_for(const Tensor& tensor) {
  Stage stage{tensor, extents_of(tensor->axes), {}, product_of(tensor), kMaxAxes, reads_of(tensor)};
  if (!tensor->has_free_loops()) return stage;
  stage.is_skinny = is_skinny_product(tensor);
  stage.is_window = is_window(tensor);
  stage.profile = profile_of(tensor);
  const std::vector<int> branching = branching_axes(tensor->axes, {tensor->body});
  if (!branching.empty()) stage.first_branching_axis = branching[0];
  return stage;
}

// An empty tensor is not among them, and so needs none of its operands.
std::vector<Tensor> tensors_to_compute(const Graph& graph) {
  HashSet needed;
  for (const auto* roots : {&graph.outputs, &graph.checks}) {
    for (const Tensor& root : *roots) needed.insert(root.hash());
  }
  std::vector<Tensor> tensors = tensors_in_order(graph);
  for (const Tensor& tensor : tensors | std::views::reverse) {
    if (!needed.contains(tensor.hash()) || is_empty(tensor.shape())) continue;
    for (const Tensor& operand : tensor->operands) needed.insert(operand.hash());
  }
  std::erase_if(
      tensors, [&](const Tensor& t) { return !t->is_computed() || is_empty(t.shape()) || !needed.contains(t.hash()); });
  return tensors;
}

}  // namespace

std::vector<Stage> stages_of(const Graph& graph) {
  std::vector<Stage> stages;
  HashMap<int> ids;
  for (const Tensor& tensor : tensors_to_compute(graph)) {
    const int id = ids[tensor.hash()] = static_cast<int>(stages.size());
    for (Read& read : stages.emplace_back(stage_for(tensor)).reads) {
      if (!ids.contains(read.source.hash())) continue;
      read.stage = ids.at(read.source.hash());
      stages[read.stage].users.push_back(id);
    }
  }
  for (const auto* roots : {&graph.outputs, &graph.checks}) {
    for (const Tensor& root : *roots) {
      if (ids.contains(root.hash())) stages[ids.at(root.hash())].is_root = true;
    }
  }
  return stages;
}

bool is_result(const Stage& stage, const Members& members) {
  return stage.is_root || !std::ranges::all_of(stage.users, [&](int user) { return contains(members, user); });
}

// Each stage goes into the first nest that can take it, at or after the last one that it reads.
std::vector<Members> nests_of(const std::vector<Stage>& stages, const Members& members) {
  std::vector<Members> nests;
  for (const int id : members) {
    const Stage& stage = stages[id];
    size_t place = 0;
    for (size_t n = 0; n < nests.size(); ++n) {
      if (std::ranges::any_of(stage.reads, [&](const Read& read) { return contains(nests[n], read.stage); })) place = n;
    }
    while (place < nests.size() && !can_share_loops(stages, stage, nests[place])) ++place;
    if (place == nests.size()) nests.emplace_back();
    nests[place].push_back(id);
  }
  return nests;
}

}  // namespace xlalite::schedule
