#include "plan/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/rewrite.h"
#include "rewrite/passes.h"
#include "schedule/cost.h"
#include "schedule/tiling.h"

namespace xlalite::passes {
namespace {

using namespace ir;
using Home = Buffer::Home;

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

// The iterations of the group's largest nest, or a bound on them where extents vary.
Index work_of(const Group& group) {
  const auto iterations = [](const Nest& nest) { return iterations_of(nest[0]); };
  const Tensor largest = std::ranges::max(group.nests, {}, iterations)[0];
  Index work = 1;
  for (const Index& extent : loops_of(largest)) work = work * (extent.axes() == 0 ? extent : typical(extent));
  return work;
}

// The results of preparations. Those run by themselves too, so they read nothing that a call computes.
HashSet prepared_by(const std::vector<Group>& groups, const HashMap<int>& roots) {
  HashSet prepared;
  for (const Group& group : groups) {
    HashSet own;
    for (const Nest& nest : group.nests) {
      for (const Tensor& tensor : nest) own.insert(tensor.hash());
    }
    const auto is_ready = [&](const Tensor& t) {
      return t->is_computed() ? own.contains(t.hash()) || prepared.contains(t.hash()) : t->kind != TensorKind::kSizes;
    };
    const auto is_keepable = [&](const Tensor& t) {
      return t->varies != Varies::kWithCalls && !roots.contains(t.hash());
    };
    if (!std::ranges::all_of(group.results, is_keepable) || !std::ranges::all_of(operands_of(group), is_ready))
      continue;
    for (const Tensor& tensor : group.results) prepared.insert(tensor.hash());
  }
  return prepared;
}

// Puts each preparation right before its first reader, so that few packed weights are in the arena at a time.
std::vector<Group> with_late_preparations(std::vector<Group> groups,
                                          const std::function<bool(const Group&)>& is_preparation) {
  std::vector<Group> ordered;
  HashMap<Group*> waiting;
  const std::function<void(Group&)> add = [&](Group& group) {
    for (const Tensor& result : group.results) waiting.erase(result.hash());
    for (const Tensor& operand : operands_of(group)) {
      if (waiting.contains(operand.hash())) add(*waiting.at(operand.hash()));
    }
    ordered.push_back(std::move(group));
  };
  for (Group& group : groups) {
    if (!is_preparation(group)) {
      add(group);
      continue;
    }
    for (const Tensor& result : group.results) waiting[result.hash()] = &group;
  }
  return ordered;
}

// Lets threads share neighbouring launches that one thread each would run, if none touches what another writes.
void form_batches(Plan& plan, const Machine& machine) {
  std::set<int> touched;
  std::set<int> written;
  for (size_t at = 0; at < plan.launches.size(); ++at) {
    Launch& launch = plan.launches[at];
    const bool is_serial = typical(launch.tasks) == 1 || launch.typical_cycles() < 2 * machine.least_cycles_per_thread;
    const bool may_join = is_serial && !launch.is_preparation && launch.base < 0 && launch.kernel.scratch_bytes.empty();
    std::vector<int> writes(launch.buffers.end() - static_cast<int>(launch.results), launch.buffers.end());
    for (const auto& [result, operand] : launch.kernel.overwrites) writes.push_back(launch.buffers[operand]);
    // One that overwrites an input which it does not read must follow the readers of that.
    const auto overwrites = [&](int id) { return plan.buffers[id].overwrites >= 0; };
    launch.joins_previous = may_join && !touched.empty() && at != plan.commit &&
                            std::ranges::count_if(writes, overwrites) == std::ssize(launch.kernel.overwrites) &&
                            std::ranges::none_of(launch.buffers, [&](int id) { return written.contains(id); }) &&
                            std::ranges::none_of(writes, [&](int id) { return touched.contains(id); });
    if (!launch.joins_previous) {
      touched.clear();
      written.clear();
    }
    if (may_join) touched.insert(launch.buffers.begin(), launch.buffers.end());
    written.insert(writes.begin(), writes.end());
  }
}

// Gives each temporary the free slot that is closest to it in size, or a new one.
void assign_slots(Plan& plan) {
  const auto never = plan.launches.size();
  std::vector<size_t> last_use(plan.buffers.size(), never);
  for (size_t step = 0; step < plan.launches.size(); ++step) {
    for (const int buffer : plan.launches[step].buffers) last_use[buffer] = step;
  }
  for (const int check : plan.checks) last_use[check] = never;

  std::vector<int64_t> slot_bytes;
  std::multimap<int64_t, int> free_slots;
  std::vector<bool> is_placed(plan.buffers.size());
  HashSet listed;  // Slots with sizes.
  const auto place = [&](int id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.home != Home::kTemporary || is_placed[id]) return;
    is_placed[id] = true;
    const Index bytes = buffer.elements * size_of(buffer.type);
    if (free_slots.empty()) {
      free_slots.emplace(0, plan.slots.size());
      plan.slots.emplace_back();
      slot_bytes.push_back(0);
    }
    auto best = free_slots.lower_bound(typical(bytes));
    if (best == free_slots.end()) --best;
    buffer.index = free_slots.extract(best).mapped();
    slot_bytes[buffer.index] = std::max(slot_bytes[buffer.index], typical(bytes));
    if (listed.insert(Hash::of(buffer.index, bytes)).second) plan.slots[buffer.index].push_back(bytes);
  };

  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    if (plan.buffers[id].sizes.empty()) continue;
    place(id);
    last_use[id] = never;  // A preparation may run ahead of all other launches, and must not get this slot.
  }
  std::vector<int> ended;  // The slots that are free after the batch.
  for (size_t step = 0; step < plan.launches.size(); ++step) {
    if (!plan.launches[step].joins_previous) {
      for (const int slot : std::exchange(ended, {})) free_slots.emplace(slot_bytes[slot], slot);
    }
    std::ranges::for_each(plan.launches[step].buffers, place);
    for (const int id : plan.launches[step].buffers) {
      if (plan.buffers[id].home == Home::kTemporary && last_use[id] == step) ended.push_back(plan.buffers[id].index);
    }
  }
}

}  // namespace

double Launch::typical_cycles() const { return static_cast<double>(typical(work)) * cycles_per_work; }

Plan plan(const Graph& graph, const Machine& machine, std::span<const Overwrite> wishes) {
  const auto estimate = [&](std::vector<Stage>& stages, const Members& members) {
    return best_tiling(stages, members, machine);
  };
  return plan(stitch(graph, machine, estimate), graph, machine, wishes, [&](const Group& group) {
    return group.nests[0][0]->has_free_loops() ? schedule(group, machine)
                                               : schedule_in_order(group.nests[0][0], machine);
  });
}

Plan plan(std::vector<Group> groups, const Graph& graph, const Machine& machine, std::span<const Overwrite> wishes,
          const std::function<Scheduled(const Group&)>& schedule_group) {
  Plan result;
  HashMap<int> ids;
  const auto id_of = [&](const Tensor& tensor, bool is_output) {
    const auto [entry, is_new] = ids.try_emplace(tensor.hash(), result.buffers.size());
    if (is_new) result.buffers.push_back(buffer_for(tensor, is_output));
    return entry->second;
  };
  for (const Tensor& output : graph.outputs) result.outputs.push_back(id_of(output, true));
  for (const Tensor& check : graph.checks) result.checks.push_back(id_of(check, false));

  groups = with_overwrites(std::move(groups), graph, wishes);
  const HashSet prepared = prepared_by(groups, ids);
  const auto is_preparation = [&](const Group& group) { return prepared.contains(group.results[0].hash()); };

  bool has_overwritten = false;
  for (const Group& group : with_late_preparations(std::move(groups), is_preparation)) {
    Scheduled scheduled = schedule_group(group);
    const Index tasks = element_count(extents_of(scheduled.kernel.grid));
    Launch launch{std::move(scheduled.kernel), {}, tasks, work_of(group)};
    launch.cycles_per_work = group.tiling.cycles / static_cast<double>(std::max<int64_t>(typical(launch.work), 1));
    launch.results = group.results.size();
    launch.is_preparation = is_preparation(group);
    for (const Tensor& argument : scheduled.arguments) launch.buffers.push_back(id_of(argument, false));
    if (const Tensor base = scatter_base(group.results[0])) launch.base = id_of(base, false);
    for (const auto& [tensor, input] : group.overwrites) {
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
  result.size_limits = limits_of_whole_sums(graph, machine);
  return result;
}

}  // namespace xlalite::passes
