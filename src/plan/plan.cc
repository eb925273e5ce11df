#include "plan/plan.h"

#include <algorithm>
#include <utility>

#include "base/threads.h"
#include "ir/rewrite.h"
#include "plan/in_place.h"
#include "plan/memory.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/stitch.h"

namespace xlalite::plan {
namespace {

using namespace ir;
using namespace schedule;
using Home = Buffer::Home;

// The iterations of the fusion's largest nest, or a bound on them where extents vary.
Index work_of(const Fusion& fusion) {
  const auto iterations = [](const Nest& nest) { return iterations_of(nest[0]); };
  const Tensor largest = std::ranges::max(fusion.nests, {}, iterations)[0];
  Index work = 1;
  for (const Index& extent : loops_of(largest)) work = work * (extent.axes() == 0 ? extent : typical(extent));
  return work;
}

// 1, or 0 for sizes at which all results are empty. A size that follows only from positive symbols is positive.
Index has_results(const Fusion& fusion) {
  Index any = 0;
  for (const Tensor& result : fusion.results) {
    Index all = 1;
    for (const Index& size : result.shape()) {
      bool may_be_zero = false;
      for_each_atom(size, [&](const Atom& atom) { may_be_zero |= atom.is_symbol() && atom.kind != Atom::Kind::kSize; });
      if (may_be_zero) all = min(all, size);
    }
    any = max(any, all);
  }
  return any;
}

// The results of preparations. Those run by themselves too, so they read nothing that a call computes.
HashSet prepared_by(const std::vector<Fusion>& fusions, const HashMap<int>& roots) {
  HashSet prepared;
  for (const Fusion& fusion : fusions) {
    HashSet own;
    for (const Nest& nest : fusion.nests) {
      for (const Tensor& tensor : nest) own.insert(tensor.hash());
    }
    const auto is_ready = [&](const Tensor& t) {
      return t->is_computed() ? own.contains(t.hash()) || prepared.contains(t.hash()) : t->kind != TensorKind::kSizes;
    };
    const auto is_keepable = [&](const Tensor& t) {
      return t->varies != Varies::kWithCalls && !roots.contains(t.hash());
    };
    if (!std::ranges::all_of(fusion.results, is_keepable) || !std::ranges::all_of(operands_of(fusion), is_ready))
      continue;
    for (const Tensor& tensor : fusion.results) prepared.insert(tensor.hash());
  }
  return prepared;
}

// Moves small fusions forward, to a small one that they do not depend on, so that they can form a batch.
std::vector<Fusion> with_independent_neighbours(std::vector<Fusion> fusions, const Machine& machine) {
  constexpr size_t kFarthestMove = 64;  // A result that is computed early takes memory for longer.
  HashMap<size_t> maker_of;
  std::vector<std::vector<size_t>> sources(fusions.size());
  for (size_t at = 0; at < fusions.size(); ++at) {
    for (const Tensor& operand : operands_of(fusions[at])) {
      if (maker_of.contains(operand.hash())) sources[at].push_back(maker_of.at(operand.hash()));
    }
    for (const Tensor& result : fusions[at].results) maker_of[result.hash()] = at;
  }
  std::vector<Fusion> ordered;
  std::vector<size_t> batch_of(fusions.size(), SIZE_MAX);
  for (size_t first = 0; first < fusions.size(); ++first) {
    if (batch_of[first] != SIZE_MAX) continue;
    const size_t end = leaves_cores_idle(fusions[first].tiling.cycles, machine) ? first + kFarthestMove : first + 1;
    for (size_t at = first; at < std::min(end, fusions.size()); ++at) {
      const auto is_done = [&](size_t source) { return batch_of[source] < first; };
      if (at > first && (batch_of[at] != SIZE_MAX || !leaves_cores_idle(fusions[at].tiling.cycles, machine) ||
                         !std::ranges::all_of(sources[at], is_done)))
        continue;
      batch_of[at] = first;
      ordered.push_back(std::move(fusions[at]));
    }
  }
  return ordered;
}

// Puts each preparation right before its first reader, so that few packed weights are in the arena at a time.
std::vector<Fusion> with_late_preparations(std::vector<Fusion> fusions,
                                           const std::function<bool(const Fusion&)>& is_preparation) {
  std::vector<Fusion> ordered;
  HashMap<Fusion*> waiting;
  const std::function<void(Fusion&)> add = [&](Fusion& fusion) {
    for (const Tensor& result : fusion.results) waiting.erase(result.hash());
    for (const Tensor& operand : operands_of(fusion)) {
      if (waiting.contains(operand.hash())) add(*waiting.at(operand.hash()));
    }
    ordered.push_back(std::move(fusion));
  };
  for (Fusion& fusion : fusions) {
    if (!is_preparation(fusion)) {
      add(fusion);
      continue;
    }
    for (const Tensor& result : fusion.results) waiting[result.hash()] = &fusion;
  }
  return ordered;
}

}  // namespace

Buffer buffer_for(const Tensor& tensor, bool is_output) {
  Buffer buffer{is_output ? Home::kOutput : Home::kTemporary,
                tensor.type(),
                element_count(tensor.shape()),
                tensor->id,
                tensor->literal,
                tensor->sizes,
                tensor.hash()};
  if (tensor->kind == TensorKind::kInput) buffer.home = Home::kInput;
  if (tensor->kind == TensorKind::kConstant && !is_output) buffer.home = Home::kConstant;
  return buffer;
}

std::string failure_of(const Tensor& check) { return check->label ? check->label->failure : ""; }

double typical_cycles(const Launch& launch) {
  return static_cast<double>(typical(launch.work)) * launch.cycles_per_work;
}

Plan make_plan(const Graph& graph, const Machine& machine, std::span<const Alias> alias_requests) {
  const auto estimate = [&](std::vector<Stage>& stages, const Members& members) {
    return best_tiling(stages, members, machine);
  };
  return make_plan(stitch(graph, machine, estimate), graph, machine, alias_requests, [&](const Fusion& fusion) {
    return fusion.nests[0][0]->has_free_loops() ? schedule_loops(fusion, machine)
                                                : schedule_in_order(fusion.nests[0][0], machine);
  });
}

Plan make_plan(std::vector<Fusion> fusions, const Graph& graph, const Machine& machine,
               std::span<const Alias> alias_requests, const std::function<Scheduled(const Fusion&)>& schedule_fusion) {
  Plan result;
  HashMap<int> ids;
  const auto id_of = [&](const Tensor& tensor, bool is_output) {
    const auto [entry, is_new] = ids.try_emplace(tensor.hash(), result.buffers.size());
    if (is_new) result.buffers.push_back(buffer_for(tensor, is_output));
    return entry->second;
  };
  for (const Tensor& output : graph.outputs) result.outputs.push_back(id_of(output, true));
  for (const Tensor& check : graph.checks) {
    result.checks.push_back(id_of(check, false));
    result.failures.push_back(failure_of(check));
  }

  // Two cores gain less by it than they lose in their caches.
  if (machine.cores > 2) fusions = with_independent_neighbours(std::move(fusions), machine);
  fusions = with_overwrites(std::move(fusions), graph, alias_requests, machine.costs);
  const HashSet prepared = prepared_by(fusions, ids);
  const auto is_preparation = [&](const Fusion& fusion) { return prepared.contains(fusion.results[0].hash()); };

  fusions = with_late_preparations(std::move(fusions), is_preparation);
  std::vector<Scheduled> kernels(fusions.size());
  in_parallel(fusions.size(), kLaunchesForAThread, [&](size_t at) { kernels[at] = schedule_fusion(fusions[at]); });

  bool has_overwritten = false;
  for (const Fusion& fusion : fusions) {
    Scheduled& scheduled = kernels[result.launches.size()];
    const Index tasks = element_count(extents_of(scheduled.kernel.grid)) * has_results(fusion);
    Launch launch{std::move(scheduled.kernel), {}, tasks, work_of(fusion)};
    launch.cycles_per_work = fusion.tiling.cycles / static_cast<double>(std::max<int64_t>(typical(launch.work), 1));
    launch.results = fusion.results.size();
    launch.is_preparation = is_preparation(fusion);
    for (const Nest& nest : fusion.nests) {
      for (const Tensor& tensor : nest) launch.labels.push_back(tensor->label);
    }
    for (const Tensor& tensor : fusion.results) launch.labels.push_back(tensor->label);
    for (const Tensor& argument : scheduled.arguments) launch.buffers.push_back(id_of(argument, false));
    if (const Tensor base = scatter_base(fusion.results[0])) launch.base = id_of(base, false);
    launch.reads_base = reads_its_base(fusion.results[0]);
    for (const auto& [tensor, input] : fusion.overwrites) {
      const auto is_input = [&](const Tensor& t) { return t->kind == TensorKind::kInput && t->id == input; };
      const std::vector<Tensor>& arguments = scheduled.arguments;
      if (const auto read = std::ranges::find_if(arguments, is_input); read != arguments.end())
        launch.kernel.overwrites.emplace_back(std::ranges::find(arguments, tensor) - arguments.begin(),
                                              read - arguments.begin());
      result.buffers[id_of(tensor, true)].overwrites = input;
      has_overwritten = true;
    }
    result.launches.push_back(std::move(launch));
    if (!has_overwritten) result.commit = result.launches.size();
  }
  form_batches(result, machine);
  assign_slots(result);
  result.size_limits = rewrite::limits_of_whole_sums(graph, machine);
  return result;
}

}  // namespace xlalite::plan
