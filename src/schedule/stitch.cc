#include "schedule/stitch.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/checkpoint.h"
#include "base/dag.h"

namespace xlalite::schedule {
namespace {

using namespace ir;

// A small tensor, such as one number for each row, runs slower in tiles. But outside it would part its neighbours.
constexpr double kJoinTolerance = 0.05;
// Bounds on one kernel, for LLVM's time and for the number of sequential reads that hardware prefetchers follow.
constexpr size_t kMostStages = 24;
constexpr int kMostOperations = 1200;
// Tests of indices count as no operations, but each may be a branch. A concatenation has two for each piece.
constexpr int64_t kMostTests = 160;
// A gradient reads tensors from the far end of the graph, and a full search for each would be quadratic.
constexpr size_t kMostSearchedFusions = 1024;

class Stitcher {
 public:
  Stitcher(const Graph& graph, const Machine& machine, const Estimator& estimate)
      : machine_(machine), estimate_(estimate), stages_(stages_of(graph)) {}

  std::vector<Fusion> run() {
    const auto count = static_cast<int>(stages_.size());
    ContractibleDag dag(count);
    for (int id = 0; id < count; ++id) {
      for (const int user : stages_[id].users) dag.add_edge(id, user);
      candidates_.push_back(alone(id));
    }
    // A join can make an earlier refusal pay, or remove the path that forbade it.
    const std::vector<std::pair<int, int>> pairs = pairs_to_try();
    for (size_t round = 0; round < kMostStages; ++round) {  // Enough for a kernel that grows by one stage in each.
      bool joined = false;
      for (const auto& [a, b] : pairs) joined |= try_join(dag, dag.group_of(a), dag.group_of(b));
      if (!joined) break;
    }
    std::vector<Fusion> fusions;
    for (const int id : dag.ordered_groups())
      fusions.push_back(fusion_of(stages_, candidates_[id].members, candidates_[id].tiling));
    return fusions;
  }

 private:
  struct Candidate : Estimate {
    Members members;
  };

  Candidate alone(int id) {
    const Tensor& tensor = stages_[id].tensor;
    if (const std::optional<Estimate> tiled = estimate_(stages_, {id})) return {*tiled, {id}};
    const double cycles = iterations_of(tensor) * (tensor->body ? 1 : row_of(tensor->routine).cycles);
    return {{{.cycles = cycles}, cycles}, {id}};
  }

  // Producers with their users, and tensors that read the same operand. The most bytes come first.
  std::vector<std::pair<int, int>> pairs_to_try() const {
    std::multimap<double, std::pair<int, int>, std::greater<>> by_bytes;
    HashMap<int> last_reader;
    for (int id = 0; id < std::ssize(stages_); ++id) {
      for (const Read& read : stages_[id].reads) {
        if (read.stage >= 0) by_bytes.emplace(2 * read.bytes, std::pair(read.stage, id));
        // Large tensors that share only a scalar gain nothing together, and their reads would crowd the caches.
        if (size_of(read.source.type()) >= read.bytes &&
            bytes_of(stages_[id].tensor) > static_cast<double>(machine_.l1_bytes))
          continue;
        const auto [reader, is_first] = last_reader.try_emplace(read.source.hash(), id);
        if (!is_first) by_bytes.emplace(read.bytes, std::pair(std::exchange(reader->second, id), id));
      }
    }
    std::vector<std::pair<int, int>> pairs;
    for (const auto& [bytes, pair] : by_bytes) pairs.push_back(pair);
    return pairs;
  }

  bool follows_from_weights(const Candidate& candidate) const {
    return std::ranges::all_of(candidate.members, [&](int id) {
      const Tensor& tensor = stages_[id].tensor;
      double stored_bytes = 0;
      for (const Tensor& operand : tensor->operands) stored_bytes += bytes_of(operand);
      return tensor->varies == Varies::kWithWeights && !is_decoded(tensor, stored_bytes, machine_);
    });
  }

  int64_t tests_of(const Candidate& candidate) const {
    int64_t tests = 0;
    for (const int id : candidate.members)
      tests += std::ranges::count(stages_[id].profile.accesses, Access::Kind::kIndex, &Access::kind);
    return tests;
  }

  bool try_join(ContractibleDag& dag, int a, int b) {
    checkpoint();
    if (a == b) return false;
    Members members;
    std::ranges::merge(candidates_[a].members, candidates_[b].members, std::back_inserter(members));
    int operations = 0;
    for (const int id : members) operations += stages_[id].profile.operations;
    if (members.size() > kMostStages || operations > kMostOperations || refused_.contains(members)) return false;
    const int64_t tests_of_a = tests_of(candidates_[a]);
    const int64_t tests_of_b = tests_of(candidates_[b]);
    if (std::min(tests_of_a, tests_of_b) > 0 && tests_of_a + tests_of_b > kMostTests) return false;
    if (follows_from_weights(candidates_[a]) != follows_from_weights(candidates_[b])) return false;
    const std::optional<Estimate> joined = estimate_(stages_, members);
    const auto [shorter, longer] = std::minmax(candidates_[a].elapsed, candidates_[b].elapsed);
    const bool has_product = std::ranges::any_of(members, [&](int id) { return stages_[id].product.has_value(); });
    if (!joined || joined->elapsed > shorter + longer + kJoinTolerance * (has_product ? shorter : shorter + longer)) {
      refused_.insert(members);
      return false;
    }
    const std::optional<int> id = dag.join(a, b, kMostSearchedFusions);
    if (id) candidates_[*id] = {*joined, members};
    return id.has_value();
  }

  const Machine& machine_;
  const Estimator& estimate_;
  std::vector<Stage> stages_;
  std::vector<Candidate> candidates_;  // By the DAG's group.
  std::set<Members> refused_;
};

}  // namespace

Fusion fusion_of(const std::vector<Stage>& stages, const Members& members, const Tiling& tiling) {
  Fusion fusion{.nests = {}, .results = {}, .tiling = tiling};
  for (const Members& nest : nests_of(stages, members)) {
    fusion.nests.emplace_back();
    for (const int id : nest) {
      fusion.nests.back().push_back(stages[id].tensor);
      if (is_result(stages[id], members)) fusion.results.push_back(stages[id].tensor);
    }
  }
  return fusion;
}

std::vector<Tensor> operands_of(const Fusion& fusion) {
  std::vector<Tensor> operands;
  for (const Nest& nest : fusion.nests) {
    for (const Tensor& tensor : nest) operands.insert(operands.end(), tensor->operands.begin(), tensor->operands.end());
  }
  return operands;
}

std::vector<Fusion> stitch(const Graph& graph, const Machine& machine, const Estimator& estimate) {
  return Stitcher(graph, machine, estimate).run();
}

}  // namespace xlalite::schedule
