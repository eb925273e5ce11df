#include "plan/memory.h"

#include <array>
#include <set>
#include <utility>

#include "plan/plan.h"

namespace xlalite::plan {

using namespace ir;
using schedule::typical;

void form_batches(Plan& plan, const Machine& machine) {
  std::set<int> touched;
  std::set<int> written;
  for (size_t at = 0; at < plan.launches.size(); ++at) {
    Launch& launch = plan.launches[at];
    const bool is_narrow = typical(launch.tasks) < machine.cores || leaves_cores_idle(typical_cycles(launch), machine);
    const bool may_join = is_narrow && !launch.is_preparation && !launch.is_resized && !launch.host &&
                          launch.base < 0 && (!machine.is_gpu || launch.kernel.scratch_bytes.empty());
    std::vector<int> writes(launch.buffers.end() - static_cast<int>(launch.results), launch.buffers.end());
    for (const auto& [result, operand] : launch.kernel.overwrites) writes.push_back(launch.buffers[operand]);
    const bool conflicts = std::ranges::any_of(launch.buffers, [&](int id) { return written.contains(id); }) ||
                           std::ranges::any_of(writes, [&](int id) { return touched.contains(id); });
    // Such an input is in neither set, and yet the launch must follow its readers.
    const bool overwrites_an_unread_input = std::ranges::count_if(writes, [&](int id) {
                                              return plan.buffers[id].overwrites >= 0;
                                            }) != std::ssize(launch.kernel.overwrites);
    const bool batch_is_open = !touched.empty() && at != plan.commit;
    launch.joins_previous = may_join && batch_is_open && !conflicts && !overwrites_an_unread_input;
    if (!launch.joins_previous) {
      touched.clear();
      written.clear();
    }
    if (may_join) touched.insert(launch.buffers.begin(), launch.buffers.end());
    written.insert(writes.begin(), writes.end());
  }
}

void assign_slots(Plan& plan, const std::multimap<size_t, int>& more_uses) {
  const auto never = plan.launches.size();
  std::vector<std::vector<int>> uses;
  for (const Launch& launch : plan.launches) uses.push_back(launch.buffers);
  uses.emplace_back();
  for (const auto& [step, buffer] : more_uses) uses[step].push_back(buffer);
  std::vector<size_t> last_use(plan.buffers.size(), never);
  for (size_t step = 0; step <= never; ++step) {
    for (const int buffer : uses[step]) last_use[buffer] = step;
  }
  for (const int check : plan.checks) last_use[check] = never;

  std::vector<int64_t> slot_bytes;
  std::array<std::multimap<int64_t, int>, 2> all_free_slots;  // Of the arena, and for late buffers.
  std::vector<bool> is_placed(plan.buffers.size());
  HashSet listed;  // Slots with sizes.
  const auto place = [&](int id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.home != Buffer::Home::kTemporary || is_placed[id]) return;
    is_placed[id] = true;
    const Index bytes = buffer.elements * size_of(buffer.type);
    std::multimap<int64_t, int>& free_slots = all_free_slots.at(buffer.is_late ? 1 : 0);
    if (free_slots.empty()) {
      free_slots.emplace(0, plan.slots.size());
      plan.slots.emplace_back();
      slot_bytes.push_back(0);
    }
    auto best = free_slots.lower_bound(typical(bytes));
    if (best == free_slots.end()) --best;
    buffer.index = free_slots.extract(best).mapped();
    slot_bytes[buffer.index] = std::max(slot_bytes[buffer.index], typical(bytes));
    if (!buffer.is_late && listed.insert(Hash::of(buffer.index, bytes))) plan.slots[buffer.index].push_back(bytes);
  };

  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    if (plan.buffers[id].sizes.empty()) continue;
    place(id);
    last_use[id] = never;  // A preparation may run ahead of all other launches, and must not get this slot.
  }
  std::vector<int> ended;  // The slots that are free after the batch.
  for (size_t step = 0; step < plan.launches.size(); ++step) {
    if (!plan.launches[step].joins_previous) {
      for (const int slot : std::exchange(ended, {}))
        all_free_slots.at(plan.slots[slot].empty() ? 1 : 0).emplace(slot_bytes[slot], slot);
    }
    std::ranges::for_each(uses[step], place);
    for (const int id : uses[step]) {
      if (plan.buffers[id].home != Buffer::Home::kTemporary || last_use[id] != step) continue;
      ended.push_back(plan.buffers[id].index);
      last_use[id] = never;  // A launch may list it twice.
    }
  }
  std::ranges::for_each(uses[never], place);
}

}  // namespace xlalite::plan
