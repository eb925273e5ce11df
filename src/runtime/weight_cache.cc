#include "runtime/weight_cache.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>
#include <utility>

#include "jit/stats.h"
#include "runtime/pool.h"

namespace xlalite::runtime {
namespace {

constexpr int64_t kCallsToSettle = 2;
// A held variable is copied by its next update. So one that keeps changing is watched ever more seldom.
constexpr int64_t kLongestPause = 1024;
constexpr int64_t kCallsToForgive = 16;

// The results that one call keeps share their pages, which can then be huge ones.
class Slab {
 public:
  // Null past the limit, which is a quarter of the machine's memory.
  static std::shared_ptr<Slab> of(size_t bytes) {
    static const int64_t kMostBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4;
    const auto slab = std::make_shared<Slab>(bytes);
    if (stats.kept_bytes > kMostBytes) return nullptr;
    // Small pages fall into the sets of the second-level cache by chance, so that it holds much less of them.
    // Only the first few slabs are rounded up, which bounds the waste.
    const bool is_rounded = bytes > kHugePage / 8 && stats.kept_bytes < int64_t{2 * kHugePage};
    slab->block_ = allocate(is_rounded ? std::max(bytes, kHugePage) : bytes);
    return slab;
  }

  explicit Slab(size_t bytes) : bytes_(static_cast<int64_t>(bytes)) { stats.kept_bytes += bytes_; }
  ~Slab() { stats.kept_bytes -= bytes_; }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;

  char* data() const { return block_.get(); }

 private:
  int64_t bytes_;
  Block block_;
};

}  // namespace

struct Keeper::Kept {
  std::shared_ptr<Slab> slab;
  char* data;
  std::vector<Hold> weights;
};

namespace {

// All programs share what is kept, so one model's weights are packed once.
class Shared {
 public:
  static Shared& global() {
    static auto* const shared = new Shared;
    return *shared;
  }

  std::shared_ptr<const Keeper::Kept> find(const Hash& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(name);
    return found == known_.end() ? nullptr : found->second.lock();
  }

  void add(const Hash& name, const std::shared_ptr<const Keeper::Kept>& kept) {
    const std::scoped_lock lock(mutex_);
    if (known_.size() > 2 * size_after_sweep_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
      size_after_sweep_ = known_.size();
    }
    known_[name] = kept;
  }

 private:
  std::mutex mutex_;
  HashMap<std::weak_ptr<const Keeper::Kept>> known_;
  size_t size_after_sweep_ = 0;
};

}  // namespace

Keeper::Keeper(const passes::Plan& plan, const std::vector<Hash>& names, Scope scope)
    : scope_(scope), buffer_count_(plan.buffers.size()), launch_count_(plan.launches.size()) {
  std::map<int, int> maker_of;
  std::map<int, int> watch_of;
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    const passes::Launch& launch = plan.launches[at];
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
      const passes::Buffer& buffer = plan.buffers[id];
      if (place >= launch.buffers.size() - launch.results) {
        maker_of[id] = static_cast<int>(preparations_.size());
        preparation.results.emplace_back(id, aligned(example(buffer.elements) * size_of(buffer.type)));
      } else if (maker_of.contains(id)) {
        const Preparation& source = preparations_[preparation.sources.emplace_back(maker_of.at(id))];
        preparation.recipe.add(
            Hash::of(source.recipe,
                     std::ranges::find(source.results, id, &std::pair<int, size_t>::first) - source.results.begin()));
        std::ranges::for_each(source.weights, reads_weight);
      } else if (buffer.home == passes::Buffer::Home::kInput) {
        if (watch_of.try_emplace(id, watches_.size()).second) watches_.push_back({buffer.index});
        reads_weight(watch_of.at(id));
      } else {
        preparation.recipe.add(buffer.content);
      }
    }
    preparations_.push_back(std::move(preparation));
  }
}

std::shared_ptr<const Keeper::Stock> Keeper::stock_for(std::span<const void* const> inputs,
                                                       const std::function<Hold(int)>& hold, const Fill& fill) {
  if (preparations_.empty()) return nullptr;
  const auto current = [&]() -> std::shared_ptr<const Stock> {
    const std::scoped_lock lock(stock_mutex_);
    const auto is_unchanged = [&](const auto& weight) { return inputs[weight.first] == weight.second; };
    return stock_ && std::ranges::all_of(stock_->weights, is_unchanged) ? stock_ : nullptr;
  };
  // No call waits for another one that is packing.
  const std::unique_lock lock(watch_mutex_, std::try_to_lock);
  bool has_news = false;
  if (lock) {
    for (Watch& one : watches_) has_news |= watch(one, inputs[one.input], hold);
  }
  if (has_news) restock(fill);
  return current();
}

// A keeper for one call misses the first iteration. So it settles with the other kind, and packs nothing a second time.
bool Keeper::is_settled(const Watch& watch) const {
  return watch.unchanged_calls >= kCallsToSettle - (scope_ == Scope::kOneCall ? 1 : 0);
}

// Returns whether the weight has just settled, or has just changed after that.
bool Keeper::watch(Watch& watch, const void* address, const std::function<Hold(int)>& hold) const {
  const bool was_settled = is_settled(watch);
  if (watch.hold && address == watch.address) {
    ++watch.unchanged_calls;
    return is_settled(watch) != was_settled;
  }
  if (watch.hold) {
    const int64_t pause = watch.unchanged_calls >= kCallsToForgive ? 0 : std::min(2 * watch.pause + 1, kLongestPause);
    watch = {.input = watch.input, .pause = pause};
  } else if (watch.paused_calls++ >= watch.pause) {
    watch.hold = hold(watch.input);
    watch.address = address;
  }
  return was_settled;
}

void Keeper::restock(const Fill& fill) {
  std::vector<bool> is_new(preparations_.size());
  std::vector<Hash> names(preparations_.size());
  size_t bytes = 0;
  for (size_t at = 0; at < preparations_.size(); ++at) {
    Preparation& preparation = preparations_[at];
    const auto has_settled = [&](int weight) { return is_settled(watches_[weight]); };
    const bool is_keepable = preparation.is_final && std::ranges::all_of(preparation.weights, has_settled);
    if (!is_keepable) preparation.kept = nullptr;
    if (!is_keepable || preparation.kept) continue;
    names[at] = preparation.recipe;
    for (const int weight : preparation.weights) names[at].add(reinterpret_cast<uintptr_t>(watches_[weight].address));
    preparation.kept = Shared::global().find(names[at]);
    is_new[at] = !preparation.kept;
    for (const auto& [buffer, size] : preparation.results) bytes += is_new[at] ? size : 0;
  }
  const auto publish = [&] {
    std::vector<bool> is_missing;
    for (const Preparation& preparation : preparations_)
      is_missing.push_back(preparation.is_final && !preparation.kept);
    std::shared_ptr<const Stock> stock = std::make_shared<const Stock>(stock_of(is_missing, true));
    const std::scoped_lock lock(stock_mutex_);
    stock_.swap(stock);
  };
  publish();  // Frees what is stale before more is allocated.
  const std::shared_ptr<Slab> slab = bytes > 0 ? Slab::of(bytes) : nullptr;
  if (!slab) return;

  char* free = slab->data();
  for (size_t at = 0; at < preparations_.size(); ++at) {
    if (!is_new[at]) continue;
    Kept kept{slab, free, {}};
    for (const int weight : preparations_[at].weights) kept.weights.push_back(watches_[weight].hold);
    for (const auto& [buffer, size] : preparations_[at].results) free += size;
    preparations_[at].kept = std::make_shared<const Kept>(std::move(kept));
  }
  try {
    fill(stock_of(is_new, false));
  } catch (...) {
    for (Preparation& preparation : preparations_) preparation.kept = nullptr;
    throw;
  }
  for (size_t at = 0; at < preparations_.size(); ++at) {
    if (is_new[at] && scope_ == Scope::kAllCalls) Shared::global().add(names[at], preparations_[at].kept);
  }
  publish();
}

// All that is kept. Of the preparations it runs the wanted ones, and what they need.
Keeper::Stock Keeper::stock_of(std::vector<bool> wanted, bool runs_others) const {
  Stock stock{std::vector<void*>(buffer_count_), std::vector<bool>(launch_count_, !runs_others), {}, {}};
  for (size_t at = preparations_.size(); at-- > 0;) {
    const Preparation& preparation = preparations_[at];
    stock.skips[preparation.launch] = !wanted[at];
    stock.is_complete &= !wanted[at];
    for (const int source : preparation.sources)
      wanted[source] = wanted[source] || (wanted[at] && !preparations_[source].kept);
    if (!preparation.kept) continue;
    stock.kept.push_back(preparation.kept);
    char* data = preparation.kept->data;
    for (const auto& [buffer, size] : preparation.results) stock.addresses[buffer] = std::exchange(data, data + size);
    for (const int weight : preparation.weights)
      stock.weights.emplace_back(watches_[weight].input, watches_[weight].address);
  }
  return stock;
}

}  // namespace xlalite::runtime
