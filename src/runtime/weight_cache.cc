#include "runtime/weight_cache.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "runtime/packing_room.h"
#include "runtime/pool.h"

namespace xlalite::runtime {
namespace {

constexpr int64_t kCallsToSettle = 2;
// A held variable is copied by its next update. So one that keeps changing is watched ever more seldom.
constexpr int64_t kLongestPause = 1024;
constexpr int64_t kCallsToForgive = 16;
// A weight that has found no room is looked at again after so many calls.
constexpr int64_t kPauseForRoom = 64;

// The caches that keep weights between calls, which all give them back when memory runs short.
struct LastingCaches {
  Mutex mutex;
  std::set<WeightCache*>* all = nullptr;  // Null while there are none, so that a closed export leaves nothing.
};
constinit LastingCaches lasting_caches;

// The results that one call keeps share their pages, which can then be huge ones.
class Allocation {
 public:
  static std::shared_ptr<Allocation> of(size_t bytes, std::atomic<int64_t>& total) {
    auto allocation = std::make_shared<Allocation>(bytes, total);
    // Small pages fall into the sets of the second-level cache by chance, so that it holds much less of them.
    // Only the first few allocations are rounded up, which bounds the waste.
    const bool is_rounded = bytes > kHugePage / 8 && total < int64_t{2 * kHugePage};
    allocation->block_ = allocate(is_rounded ? std::max(bytes, kHugePage) : bytes);
    return allocation;
  }

  Allocation(size_t bytes, std::atomic<int64_t>& total) : bytes_(static_cast<int64_t>(bytes)), total_(total) {
    total_ += bytes_;
  }
  ~Allocation() { total_ -= bytes_; }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  char* data() const { return block_.get(); }

 private:
  int64_t bytes_;
  std::atomic<int64_t>& total_;
  Memory block_;
};

}  // namespace

struct Kept {
  std::shared_ptr<Allocation> allocation;
  char* data;
  std::vector<Hold> weights;
};

WeightCache::WeightCache(const ir::Plan& plan, const std::vector<Hash>& names, Scope scope)
    : scope_(scope), buffer_count_(plan.buffers.size()), launch_count_(plan.launches.size()) {
  std::map<int, int> maker_of;
  std::map<int, int> watch_of;
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    const ir::Launch& launch = plan.launches[at];
    if (!launch.is_preparation) {
      for (const int id : launch.buffers) {
        if (maker_of.contains(id)) preparations_[maker_of.at(id)].is_final = true;
      }
      continue;
    }
    Preparation preparation{at, names[at]};
    std::unordered_map<int, size_t> places;
    const auto reads_weight = [&](int weight) {
      const auto [entry, is_new] = places.try_emplace(weight, places.size());
      preparation.recipe.add(entry->second);
      if (is_new) preparation.weights.push_back(weight);
    };
    for (size_t place = 0; place < launch.buffers.size(); ++place) {
      const int id = launch.buffers[place];
      const ir::Buffer& buffer = plan.buffers[id];
      if (place >= launch.buffers.size() - launch.results) {
        maker_of[id] = static_cast<int>(preparations_.size());
        preparation.results.emplace_back(id, aligned(example(buffer.elements) * size_of(buffer.type)));
      } else if (maker_of.contains(id)) {
        const Preparation& source = preparations_[preparation.sources.emplace_back(maker_of.at(id))];
        preparation.recipe.add(
            Hash::of(source.recipe,
                     std::ranges::find(source.results, id, &std::pair<int, size_t>::first) - source.results.begin()));
        std::ranges::for_each(source.weights, reads_weight);
      } else if (buffer.home == ir::Buffer::Home::kInput) {
        if (watch_of.try_emplace(id, watches_.size()).second) watches_.push_back({buffer.index});
        reads_weight(watch_of.at(id));
      } else {
        preparation.recipe.add(buffer.content);
      }
    }
    preparations_.push_back(std::move(preparation));
  }
  for (const Preparation& preparation : preparations_) {
    for (const auto& [buffer, size] : preparation.results) {
      all_bytes_ += size;
      for (const int weight : preparation.weights)
        watches_[weight].bytes += preparation.is_final ? size / preparation.weights.size() : 0;
    }
  }
  if (scope_ == Scope::kOneCall || !has_work()) return;
  const std::scoped_lock lock(lasting_caches.mutex);
  if (lasting_caches.all == nullptr) lasting_caches.all = new std::set<WeightCache*>;
  lasting_caches.all->insert(this);
}

WeightCache::~WeightCache() {
  if (scope_ == Scope::kOneCall || !has_work()) return;
  const std::scoped_lock lock(lasting_caches.mutex);
  lasting_caches.all->erase(this);
  if (lasting_caches.all->empty()) delete std::exchange(lasting_caches.all, nullptr);
}

void WeightCache::give_all_back() {
  std::unique_lock lock(lasting_caches.mutex);
  if (lasting_caches.all != nullptr) std::ranges::for_each(*lasting_caches.all, &WeightCache::give_back);
  lock.unlock();
  release_idle_memory();
}

// Calls that are running keep what they use until they end.
void WeightCache::give_back() {
  const std::unique_lock lock(watch_mutex_, std::try_to_lock);
  if (lock) drop_all(kPauseForRoom);
}

// It needs the lock of the watches.
void WeightCache::drop_all(int64_t pause) {
  for (Watch& watch : watches_) watch = {.input = watch.input, .bytes = watch.bytes, .pause = pause};
  for (Preparation& preparation : preparations_) preparation.kept = nullptr;
  std::shared_ptr<const PackedWeights> packed;  // It ends outside the next lock.
  const std::scoped_lock other_lock(packed_mutex_);
  packed_.swap(packed);
}

void WeightCache::require_room(const PackedWeights* packed, std::span<void* const> addresses) const {
  if (all_bytes_ < kLargePackedBytes || (packed != nullptr && packed->is_complete)) return;
  std::map<char*, size_t> slots;  // Results with the same address take turns.
  for (const Preparation& preparation : preparations_) {
    if (packed != nullptr && packed->skips[preparation.launch]) continue;
    for (const auto& [buffer, size] : preparation.results) {
      size_t& most = slots[static_cast<char*>(addresses[buffer])];
      most = std::max(most, size);
    }
  }
  std::vector<std::span<char>> parts;
  parts.reserve(slots.size());
  for (const auto& [data, size] : slots) parts.emplace_back(data, size);
  require_room_to_write(parts);
}

std::shared_ptr<const WeightCache::PackedWeights> WeightCache::packed_for(WeightStore& store,
                                                                          std::span<const void* const> inputs,
                                                                          const std::function<Hold(int)>& hold,
                                                                          const Fill& fill) {
  if (preparations_.empty()) return nullptr;
  const int64_t generation = store.generation;
  const auto current = [&]() -> std::shared_ptr<const PackedWeights> {
    const std::scoped_lock lock(packed_mutex_);
    const auto is_unchanged = [&](const auto& weight) { return inputs[weight.first] == weight.second; };
    return packed_ && packed_->generation == generation && std::ranges::all_of(packed_->weights, is_unchanged)
               ? packed_
               : nullptr;
  };
  if (is_short_of_memory(store.bytes)) give_all_back();
  // No call waits for another one that is packing.
  const std::unique_lock lock(watch_mutex_, std::try_to_lock);
  if (lock && std::exchange(generation_, generation) != generation) drop_all(0);
  if (lock && watch_all(store, inputs, hold)) repack(store, fill);
  return current();
}

// Returns whether there is news of any weight. An update of a held variable takes a copy, so a weight is held only if
// there is room to keep it packed, or if another program holds it already.
bool WeightCache::watch_all(WeightStore& store, std::span<const void* const> inputs,
                            const std::function<Hold(int)>& hold) {
  std::optional<size_t> room;
  size_t promised = 0;  // To the weights that are held, and not packed yet.
  for (const Watch& one : watches_) promised += one.hold && !is_settled(one) ? one.bytes : 0;
  bool has_news = false;
  for (Watch& one : watches_) {
    const auto hold_if_there_is_room = [&]() -> Hold {
      Hold held = hold(one.input);
      if (!held || scope_ == Scope::kOneCall) return held;
      held = std::make_shared<Hold>(std::move(held));  // The weight's owner does not count as a holder.
      const Hash address = Hash::of(reinterpret_cast<uintptr_t>(inputs[one.input]));
      if (store.held.find(address)) return held;
      if (!room) room = room_to_keep(all_bytes_, store.bytes, /*lasts=*/false);
      if (promised + one.bytes > *room) {
        one.pause = std::max(one.pause, kPauseForRoom);
        one.paused_calls = 0;
        return nullptr;
      }
      promised += one.bytes;
      store.held.find_or_make(address, [&] { return held; });
      return held;
    };
    has_news |= watch(one, inputs[one.input], std::cref(hold_if_there_is_room));
  }
  return has_news;
}

// A cache for one call starts one iteration late, so it waits one iteration less. It then finds what the lasting cache
// has just packed, and packs nothing a second time.
bool WeightCache::is_settled(const Watch& watch) const {
  if (scope_ == Scope::kForever) return watch.hold != nullptr;
  return watch.unchanged_calls >= kCallsToSettle - (scope_ == Scope::kOneCall ? 1 : 0);
}

// Returns whether the weight has just settled, or has just changed after that.
bool WeightCache::watch(Watch& watch, const void* address, const std::function<Hold()>& hold) const {
  const bool was_settled = is_settled(watch);
  if (watch.hold && address == watch.address) {
    ++watch.unchanged_calls;
    return is_settled(watch) != was_settled;
  }
  if (watch.hold) {
    const int64_t pause = watch.unchanged_calls >= kCallsToForgive ? 0 : std::min(2 * watch.pause + 1, kLongestPause);
    watch = {.input = watch.input, .bytes = watch.bytes, .pause = pause};
  } else if (watch.paused_calls++ >= watch.pause) {
    watch.hold = hold();
    watch.address = address;
  }
  return is_settled(watch) != was_settled;
}

void WeightCache::repack(WeightStore& store, const Fill& fill) {
  std::vector<bool> is_new(preparations_.size());
  std::vector<Hash> names(preparations_.size());
  size_t bytes = 0;
  for (size_t at = 0; at < preparations_.size(); ++at) {
    Preparation& preparation = preparations_[at];
    const auto has_settled = [&](int weight) { return is_settled(watches_[weight]); };
    const bool is_keepable = preparation.is_final && std::ranges::all_of(preparation.weights, has_settled);
    if (!is_keepable) preparation.kept = nullptr;
    if (!is_keepable || preparation.kept) continue;
    names[at] = Hash::of(preparation.recipe, generation_);
    for (const int weight : preparation.weights) names[at].add(reinterpret_cast<uintptr_t>(watches_[weight].address));
    preparation.kept = store.kept.find(names[at]);
    is_new[at] = !preparation.kept;
    for (const auto& [buffer, size] : preparation.results) bytes += is_new[at] ? size : 0;
  }
  const auto publish = [&] {
    std::vector<bool> is_missing;
    for (const Preparation& preparation : preparations_)
      is_missing.push_back(preparation.is_final && !preparation.kept);
    std::shared_ptr<const PackedWeights> packed =
        std::make_shared<const PackedWeights>(packed_of(is_missing, /*runs_others=*/true));
    const std::scoped_lock lock(packed_mutex_);
    packed_.swap(packed);
  };
  publish();  // Frees what is stale before more is allocated.
  if (bytes == 0) return;
  const size_t room = room_to_keep(bytes, store.bytes, scope_ != Scope::kOneCall);
  bytes = 0;
  for (size_t at = 0; at < preparations_.size(); ++at) {
    size_t own = 0;
    for (const auto& [buffer, size] : preparations_[at].results) own += size;
    is_new[at] = is_new[at] && bytes + own <= room;
    bytes += is_new[at] ? own : 0;
  }
  if (bytes == 0) return;
  const std::shared_ptr<Allocation> allocation = Allocation::of(bytes, store.bytes);

  char* free = allocation->data();
  for (size_t at = 0; at < preparations_.size(); ++at) {
    if (!is_new[at]) continue;
    Kept kept{allocation, free, {}};
    for (const int weight : preparations_[at].weights) kept.weights.push_back(watches_[weight].hold);
    for (const auto& [buffer, size] : preparations_[at].results) free += size;
    preparations_[at].kept = std::make_shared<const Kept>(std::move(kept));
  }
  try {
    fill(packed_of(is_new, /*runs_others=*/false));
  } catch (...) {
    for (Preparation& preparation : preparations_) preparation.kept = nullptr;
    throw;
  }
  for (size_t at = 0; at < preparations_.size(); ++at) {
    if (is_new[at] && scope_ != Scope::kOneCall)
      store.kept.find_or_make(names[at], [&] { return preparations_[at].kept; });
  }
  publish();
}

// All that is kept. Of the preparations it runs the wanted ones, and what they need.
WeightCache::PackedWeights WeightCache::packed_of(std::vector<bool> wanted, bool runs_others) const {
  PackedWeights packed{std::vector<void*>(buffer_count_), std::vector<bool>(launch_count_, !runs_others), {}, {}};
  packed.generation = generation_;
  for (size_t at = preparations_.size(); at-- > 0;) {
    const Preparation& preparation = preparations_[at];
    packed.skips[preparation.launch] = !wanted[at];
    packed.is_complete &= !wanted[at];
    for (const int source : preparation.sources)
      wanted[source] = wanted[source] || (wanted[at] && !preparations_[source].kept);
    if (!preparation.kept) continue;
    packed.kept.push_back(preparation.kept);
    char* data = preparation.kept->data;
    for (const auto& [buffer, size] : preparation.results) packed.addresses[buffer] = std::exchange(data, data + size);
    for (const int weight : preparation.weights)
      packed.weights.emplace_back(watches_[weight].input, watches_[weight].address);
  }
  return packed;
}

}  // namespace xlalite::runtime
