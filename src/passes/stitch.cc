#include "passes/stitch.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/dag.h"
#include "ir/rewrite.h"
#include "passes/cost.h"

namespace xlalite::passes {
namespace {

using namespace ir;

constexpr double kCyclesPerMemoryByte = 0.2;  // About 10 GB/s for one core.
constexpr double kCyclesPerL2Byte = 0.03;
constexpr double kCyclesPerTask = 10;
constexpr double kCyclesPerKernel = 100;
constexpr double kLeastCyclesPerThread = 40000;
// A small tensor, such as one number for each row, runs slower in tiles. But outside it would part its neighbours.
constexpr double kJoinTolerance = 1.05;
constexpr int64_t kCacheLineTile = 16;
// Bounds on one kernel, for LLVM's time and for the number of streams that hardware prefetchers follow.
constexpr size_t kMostStages = 24;
constexpr int kMostOperations = 1200;

struct Read {
  Tensor source;
  int stage = -1;  // If the source is computed.
  int aligned_axes = kMaxAxes;
  double bytes = 0;
};

struct Stage {
  Tensor tensor;
  Shape domain;
  Profile profile;
  std::vector<Read> reads = {};
  std::vector<int> users = {};
  bool is_root = false;
  std::map<std::pair<int, int64_t>, double> cycles_per_task = {};
};

using Members = std::vector<int>;  // Stages, in ascending order.

bool contains(const Members& members, int stage) { return std::ranges::binary_search(members, stage); }

std::vector<Read> reads_of(const Tensor& tensor) {
  std::vector<Read> reads;
  if (!tensor->has_free_loops()) {
    for (const Tensor& operand : tensor->operands) reads.push_back({.source = operand, .bytes = bytes_of(operand)});
    return reads;
  }
  for (const Expr& load : loads_in(tensor->body)) {
    auto read = std::ranges::find(reads, load->source, &Read::source);
    if (read == reads.end()) read = reads.insert(read, {.source = load->source});
    const auto aligned = std::ranges::mismatch(load->indices, tensor->axes).in1 - load->indices.begin();
    read->aligned_axes = std::min(read->aligned_axes, static_cast<int>(aligned));
    read->bytes = std::min(read->bytes + iterations_of(tensor) * size_of(load.type()), bytes_of(load->source));
  }
  return reads;
}

class Stitcher {
 public:
  Stitcher(const Graph& graph, const Machine& machine) : machine_(machine) {
    HashMap<int> ids;
    for (const Tensor& tensor : tensors_in_order(graph)) {
      if (!tensor->is_computed() || is_empty(tensor.shape())) continue;
      const int id = ids[tensor.hash()] = static_cast<int>(stages_.size());
      stages_.push_back({tensor, extents_of(tensor->axes), tensor->has_free_loops() ? profile_of(tensor) : Profile(),
                         reads_of(tensor)});
      for (Read& read : stages_.back().reads) {
        if (!ids.contains(read.source.hash())) continue;
        read.stage = ids.at(read.source.hash());
        stages_[read.stage].users.push_back(id);
      }
    }
    for (const auto* roots : {&graph.outputs, &graph.checks}) {
      for (const Tensor& root : *roots) {
        if (ids.contains(root.hash())) stages_[ids.at(root.hash())].is_root = true;
      }
    }
  }

  std::vector<Group> run() {
    const auto count = static_cast<int>(stages_.size());
    ContractibleDag dag(count);
    for (int id = 0; id < count; ++id) {
      for (const int user : stages_[id].users) dag.add_edge(id, user);
      candidates_.push_back(alone(id));
    }
    // A join can make an earlier refusal pay, or remove the path that forbade it.
    const std::vector<std::pair<int, int>> pairs = pairs_to_try();
    for (bool joined = true; joined;) {
      joined = false;
      for (const auto& [a, b] : pairs) joined |= try_join(dag, dag.group_of(a), dag.group_of(b));
    }
    std::vector<Group> groups;
    for (const int id : dag.ordered_groups()) groups.push_back(group_of(candidates_[id]));
    return groups;
  }

 private:
  struct Candidate {
    Members members;
    Tiling tiling;
    double elapsed;  // Cycles, with all the cores that it can use.
  };

  Candidate alone(int id) {
    const Tensor& tensor = stages_[id].tensor;
    if (std::optional<Candidate> tiled = evaluate({id})) return *std::move(tiled);
    const double cycles = iterations_of(tensor) * (tensor->body ? 1 : 0.25);
    return {{id}, {.cycles = cycles}, cycles};
  }

  // Producers with their users, and tensors that read the same operand. The most bytes come first.
  std::vector<std::pair<int, int>> pairs_to_try() const {
    std::multimap<double, std::pair<int, int>, std::greater<>> by_bytes;
    HashMap<int> last_reader;
    for (int id = 0; id < std::ssize(stages_); ++id) {
      for (const Read& read : stages_[id].reads) {
        if (read.stage >= 0) by_bytes.emplace(2 * read.bytes, std::pair(read.stage, id));
        const auto [reader, is_first] = last_reader.try_emplace(read.source.hash(), id);
        if (!is_first) by_bytes.emplace(read.bytes, std::pair(std::exchange(reader->second, id), id));
      }
    }
    std::vector<std::pair<int, int>> pairs;
    for (const auto& [bytes, pair] : by_bytes) pairs.push_back(pair);
    return pairs;
  }

  bool try_join(ContractibleDag& dag, int a, int b) {
    if (a == b) return false;
    Members members;
    std::ranges::merge(candidates_[a].members, candidates_[b].members, std::back_inserter(members));
    int operations = 0;
    for (const int id : members) operations += stages_[id].profile.operations;
    if (members.size() > kMostStages || operations > kMostOperations || refused_.contains(members)) return false;
    std::optional<Candidate> joined = evaluate(members);
    if (!joined || joined->elapsed > kJoinTolerance * (candidates_[a].elapsed + candidates_[b].elapsed)) {
      refused_.insert(members);
      return false;
    }
    const std::optional<int> id = dag.join(a, b);
    if (id) candidates_[*id] = *std::move(joined);
    return id.has_value();
  }

  bool is_result(int id, const Members& members) const {
    return stages_[id].is_root ||
           !std::ranges::all_of(stages_[id].users, [&](int user) { return contains(members, user); });
  }

  bool can_share_loops(const Stage& stage, const Members& nest) const {
    const auto splits_alike = [&](int id) {
      const Tensor& other = stages_[id].tensor;
      return other->kind == TensorKind::kMap || stage.tensor->kind == TensorKind::kMap ||
             other.rank() == stage.tensor.rank();
    };
    const auto stays_in_registers = [&](const Read& read) {
      return !contains(nest, read.stage) ||
             (read.source->kind == TensorKind::kMap && read.aligned_axes == read.source.rank());
    };
    return stages_[nest[0]].domain == stage.domain && std::ranges::all_of(nest, splits_alike) &&
           std::ranges::all_of(stage.reads, stays_in_registers);
  }

  // Each stage goes into the first nest that can take it, at or after the last one that it reads.
  std::vector<Members> nests_of(const Members& members) const {
    std::vector<Members> nests;
    for (const int id : members) {
      const Stage& stage = stages_[id];
      size_t place = 0;
      for (size_t n = 0; n < nests.size(); ++n) {
        if (std::ranges::any_of(stage.reads, [&](const Read& read) { return contains(nests[n], read.stage); }))
          place = n;
      }
      while (place < nests.size() && !can_share_loops(stage, nests[place])) ++place;
      if (place == nests.size()) nests.emplace_back();
      nests[place].push_back(id);
    }
    return nests;
  }

  // How many leading axes all members share, and read each other along.
  int shared_depth(const Members& members) const {
    const Shape& first = stages_[members[0]].tensor.shape();
    auto depth = std::ssize(first);
    for (const int id : members) {
      depth = std::min(depth, std::ranges::mismatch(first, stages_[id].tensor.shape()).in1 - first.begin());
      for (const Read& read : stages_[id].reads) {
        if (contains(members, read.stage)) depth = std::min<int64_t>(depth, read.aligned_axes);
      }
    }
    return static_cast<int>(depth);
  }

  double cycles_per_task(Stage& stage, int depth, int64_t tile) const {
    const auto [entry, is_new] = stage.cycles_per_task.try_emplace({depth, tile});
    if (is_new) {
      const Profile inner = depth == 0 ? stage.profile : inner_part(stage.profile, depth - 1, tile);
      entry->second = choose_vector_axis(collapsed(inner), machine_).cycles;
    }
    return entry->second;
  }

  struct Traffic {
    double memory = 0;  // Bytes that the kernel's neighbours share with it.
    double scratch = 0;
  };

  Traffic traffic_of(const Members& members, const std::vector<Members>& nests) const {
    Traffic traffic;
    HashMap<double> operands;
    for (const Members& nest : nests) {
      for (const int id : nest) {
        if (is_result(id, members)) {
          traffic.memory += bytes_of(stages_[id].tensor);
        } else if (is_result(id, nest)) {
          traffic.scratch += bytes_of(stages_[id].tensor);
        }
        for (const Read& read : stages_[id].reads) {
          if (contains(members, read.stage)) continue;
          double& counted = operands[read.source.hash()];
          traffic.memory += std::max(read.bytes - counted, 0.0);
          counted = std::max(counted, read.bytes);
        }
      }
    }
    return traffic;
  }

  // The best tiling of these stages as one kernel, if any keeps their data in cache.
  std::optional<Candidate> evaluate(const Members& members) {
    if (!std::ranges::all_of(members, [&](int id) { return stages_[id].tensor->has_free_loops(); }))
      return std::nullopt;
    const std::vector<Members> nests = nests_of(members);
    const Traffic traffic = traffic_of(members, nests);
    const double bytes = traffic.memory + traffic.scratch;
    std::optional<Candidate> best;
    const auto consider = [&](int depth, int64_t tile, double tasks) {
      const double footprint = nests.size() > 1 ? bytes / tasks : 0;
      if (footprint > static_cast<double>(machine_.l2_bytes) / 2) return;
      double cycles = traffic.memory * kCyclesPerMemoryByte + tasks * kCyclesPerTask;
      if (footprint > static_cast<double>(machine_.l1_bytes)) cycles += bytes * kCyclesPerL2Byte;
      for (const int id : members) cycles += tasks * cycles_per_task(stages_[id], depth, tile);
      const double cores =
          std::min(tasks / std::ceil(tasks / machine_.cores), std::max(cycles / kLeastCyclesPerThread, 1.0));
      const double elapsed = kCyclesPerKernel + cycles / cores;
      if (!best || elapsed < best->elapsed) best = Candidate{members, {depth, tile, cycles}, elapsed};
    };

    const Stage& first = stages_[members[0]];
    double rows = 1;
    for (int depth = 1, deepest = shared_depth(members); depth <= deepest; ++depth) {
      const int64_t extent = std::max<int64_t>(first.profile.extents[depth - 1], 1);
      const double row_bytes = std::max(bytes / (rows * static_cast<double>(extent)), 1.0);
      const auto fitting = static_cast<uint64_t>(static_cast<double>(machine_.l1_bytes) / 2 / row_bytes);
      const auto in_l1 = static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(fitting, 1)));
      for (int64_t tile : {in_l1, std::max(in_l1, kCacheLineTile)}) {
        if (first.domain[depth - 1].is_constant()) tile = std::min(tile, extent);
        consider(depth, tile, rows * std::ceil(static_cast<double>(extent) / static_cast<double>(tile)));
      }
      rows *= static_cast<double>(extent);
    }
    // One task for all is right only for what cannot grow, or has nothing to share out.
    const auto is_fixed = [&](int id) { return element_count(stages_[id].tensor.shape()).is_constant(); };
    if (!best && std::ranges::all_of(members, is_fixed)) consider(0, 1, 1);
    return best;
  }

  Group group_of(const Candidate& candidate) const {
    Group group{.nests = {}, .results = {}, .tiling = candidate.tiling};
    for (const Members& nest : nests_of(candidate.members)) {
      group.nests.emplace_back();
      for (const int id : nest) {
        group.nests.back().push_back(stages_[id].tensor);
        if (is_result(id, candidate.members)) group.results.push_back(stages_[id].tensor);
      }
    }
    return group;
  }

  const Machine& machine_;
  std::vector<Stage> stages_;
  std::vector<Candidate> candidates_;  // By the DAG's group.
  std::set<Members> refused_;
};

}  // namespace

std::vector<Group> stitch(const Graph& graph, const Machine& machine) { return Stitcher(graph, machine).run(); }

}  // namespace xlalite::passes
