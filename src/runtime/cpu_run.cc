#include "runtime/cpu_run.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace xlalite::runtime {
namespace {

using Home = ir::Buffer::Home;

}  // namespace

bool CpuRun::run(std::span<const void* const> inputs, const Dims& symbols, OutputAllocator& caller) {
  if (!arena_ || symbols != symbols_) {
    symbols_ = symbols;
    size_launches();
    place_temporaries();
  }
  const size_t count = plan_.launches.size();
  place_borders(inputs, caller);
  const std::shared_ptr<const WeightCache::PackedWeights> packed = packed_for(inputs, caller);
  OutputAllocator* watcher = caller.is_watching() ? &caller : nullptr;
  if (!plan_.control.empty() && !run_control(packed.get(), caller, watcher)) return false;
  launch_all(plan_.controlled, plan_.commit, packed.get(), watcher);
  const auto holds = [&](int check) { return *static_cast<const char*>(addresses_[check]) != 0; };
  if (const auto failed = std::ranges::find_if_not(plan_.checks, holds); failed != plan_.checks.end()) {
    failure_ = failed - plan_.checks.begin();
    return false;
  }
  caller.commit();
  launch_all(plan_.commit, count, packed.get(), watcher);
  return true;
}

std::shared_ptr<const WeightCache::PackedWeights> CpuRun::packed_for(std::span<const void* const> inputs,
                                                                     OutputAllocator& caller) {
  if (!executable_.weight_cache->has_work()) return nullptr;
  const WeightCache::Fill fill = [&](const WeightCache::PackedWeights& fresh) {
    launch_all(0, plan_.launches.size(), &fresh, nullptr);
  };
  auto lasting =
      executable_.weight_cache->packed_for(store_, inputs, [&](int input) { return caller.hold_input(input); }, fill);
  if (!std::exchange(has_run_, true) || (lasting && lasting->is_complete)) return lasting;
  if (!weight_cache_)
    weight_cache_ = std::make_unique<WeightCache>(plan_, executable_.layout.names, WeightCache::Scope::kOneCall);
  auto own =
      weight_cache_->packed_for(store_, inputs, [&](int input) { return caller.hold_input_for_call(input); }, fill);
  return own ? own : lasting;
}

bool CpuRun::run_control(const WeightCache::PackedWeights* packed, OutputAllocator& caller, OutputAllocator* watcher) {
  struct Own : Launcher {
    CpuRun& run;
    const WeightCache::PackedWeights* packed;
    OutputAllocator& caller;
    OutputAllocator* watcher;
    bool has_looked_in = false;
    std::exception_ptr error = nullptr;  // It cannot pass through generated code.
  };
  const auto launch_some = [](Launcher* self, int64_t begin, int64_t end) noexcept -> int64_t {
    Own& own = *static_cast<Own*>(self);
    try {
      if (begin == Launcher::kCommitted) own.caller.commit_host_calls();
      if (begin < end && own.run.plan_.launches[begin].host) {
        if (!own.run.call_host(begin, own.packed, own.caller)) return 0;
      } else {
        own.run.launch_all(begin, end, own.packed, own.watcher);
      }
    } catch (...) {
      own.error = std::current_exception();
    }
    if (!own.run.plan_.commits_iterations()) return own.error || own.caller.is_cancelled() ? 0 : 1;
    if (begin == end && !std::exchange(own.has_looked_in, true)) own.caller.commit();
    own.must_pause = own.has_looked_in && own.caller.must_pause();
    // Between two launches, an iteration may be half written.
    return own.error || (begin == end && own.caller.is_cancelled()) ? 0 : 1;
  };
  Own launcher{{launch_some}, *this, packed, caller, watcher};
  std::vector<void*> addresses(addresses_.size() + 1 + plan_.slots.size());
  for (int id = 0; id < std::ssize(addresses_); ++id) addresses[id] = address(id, packed);
  addresses[addresses_.size()] = static_cast<Launcher*>(&launcher);
  const size_t kernel = plan_.launches.size();
  const auto start = [&] { executable_.codes[kernel]->function(addresses.data(), symbols_.data(), 0, 0); };
  watcher != nullptr ? watcher->watch(kernel, start) : start();
  if (launcher.error) std::rethrow_exception(launcher.error);
  ending_ = launcher.ending;
  failure_ = launcher.failure;
  return ending_ != Launcher::Ending::kVoid;
}

double CpuRun::cycles_of(const ir::Launch& launch) const {
  return std::max(static_cast<double>(size(launch.work)) * launch.cycles_per_work, 1.0);
}

int CpuRun::threads_for(double cycles, int64_t tasks) const {
  const double worth = cycles / executable_.layout.costs.thread;
  return static_cast<int>(
      std::max(std::min({worth, static_cast<double>(tasks), static_cast<double>(most_threads_)}), 1.0));
}

void CpuRun::size_launches() {
  sized_.clear();
  scratch_bytes_.clear();
  all_scratch_bytes_ = most_arguments_ = 0;
  double all_cycles = 0;
  for (const ir::Launch& launch : plan_.launches) all_cycles += cycles_of(launch);
  most_threads_ = all_cycles < executable_.layout.costs.team ? 1 : team_.size();
  int most_threads = 1;
  size_t first = 0;  // Of the batch.
  double batch_cycles = 0;
  for (const ir::Launch& launch : plan_.launches) {
    const double cycles = cycles_of(launch);
    const int64_t tasks = size(launch.tasks);
    const int threads = launch.is_resized ? team_.size() : threads_for(cycles, tasks);
    sized_.emplace_back(tasks, cycles, threads, scratch_bytes_.size());
    size_t scratch = 0;
    for (const ir::Index& bytes : launch.kernel.scratch_bytes)
      scratch += scratch_bytes_.emplace_back(aligned(size(bytes)));
    all_scratch_bytes_ = std::max(all_scratch_bytes_, scratch * threads);
    most_arguments_ = std::max(most_arguments_, launch.buffers.size() + launch.kernel.scratch_bytes.size());
    if (!launch.joins_previous || threads > 1 || sized_[first].threads > 1) {
      first = sized_.size() - 1;
      batch_cycles = 0;
    }
    batch_cycles += cycles;
    sized_[first].batch = static_cast<int>(sized_.size() - first);
    sized_[first].batch_threads = threads_for(batch_cycles, sized_[first].batch);
    most_threads = std::max({most_threads, threads, sized_[first].batch_threads});
  }
  if (most_threads > 1) most_arguments_ += kAlignment / sizeof(void*);  // No two workers write to one cache line.
  arguments_.resize(most_arguments_ * most_threads);
}

void CpuRun::place_temporaries() {
  const std::vector<size_t> slots = slot_offsets(plan_, symbols_);
  arena_.reset();
  arena_ = allocate(slots.back() + all_scratch_bytes_);
  scratch_ = arena_.get() + slots.back();
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const ir::Buffer& buffer = plan_.buffers[id];
    // Kernels never write to constants.
    if (buffer.home == Home::kConstant) addresses_[id] = const_cast<char*>(buffer.literal->bytes().data());
    if (buffer.home == Home::kTemporary) addresses_[id] = arena_.get() + slots[buffer.index];
  }
}

void CpuRun::place_borders(std::span<const void* const> inputs, OutputAllocator& caller) {
  place_outputs(plan_, symbols_, caller, addresses_);
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const ir::Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Home::kInput) addresses_[id] = const_cast<void*>(inputs[buffer.index]);
    if (buffer.home == Home::kTemporary) fill_on_host(buffer, symbols_, addresses_[id]);
  }
}

void* CpuRun::address(int buffer, const WeightCache::PackedWeights* packed) const {
  return packed != nullptr && packed->addresses[buffer] != nullptr ? packed->addresses[buffer] : addresses_[buffer];
}

void** CpuRun::arguments_of(size_t launch, int worker, const WeightCache::PackedWeights* packed) {
  void** const first = &arguments_[worker * most_arguments_];
  void** next = first;
  for (const int buffer : plan_.launches[launch].buffers) *next++ = address(buffer, packed);
  const auto sizes = std::span(scratch_bytes_)
                         .subspan(sized_[launch].first_scratch, plan_.launches[launch].kernel.scratch_bytes.size());
  char* scratch = scratch_ + worker * std::reduce(sizes.begin(), sizes.end());
  for (const size_t bytes : sizes) *next++ = std::exchange(scratch, scratch + bytes);
  return first;
}

void CpuRun::launch(size_t at, const WeightCache::PackedWeights* packed) {
  const ir::Launch& launch = plan_.launches[at];
  Sized& sized = sized_[at];
  if (launch.is_resized) {
    sized.tasks = size(launch.tasks);
    sized.cycles = cycles_of(launch);
    sized.threads = threads_for(sized.cycles, sized.tasks);
  }
  if (launch.base >= 0 && address(launch.base, packed) != address(launch.buffers.back(), packed)) {
    const ir::Buffer& base = plan_.buffers[launch.base];
    std::memcpy(address(launch.buffers.back(), packed), address(launch.base, packed),
                size(base.elements) * size_of(base.type));
  }
  const auto run_tasks = [this, at, packed](int worker, int64_t begin, int64_t end) {
    executable_.codes[at]->function(arguments_of(at, worker, packed), symbols_.data(), begin, end);
  };
  if (sized.threads == 1) return run_tasks(0, 0, sized.tasks);
  const auto chunk = static_cast<int64_t>(static_cast<double>(sized.tasks) *
                                          std::min(executable_.layout.costs.chunk / sized.cycles, 1.0));
  team_.parallel_for(sized.threads, sized.tasks, std::max<int64_t>(chunk, 1), run_tasks);
}

bool CpuRun::call_host(size_t at, const WeightCache::PackedWeights* packed, OutputAllocator& caller) {
  const ir::Launch& launch = plan_.launches[at];
  return caller.call_host(launch.host.value(), {arguments_of(at, 0, packed), launch.buffers.size()}, symbols_);
}

void CpuRun::launch_all(size_t begin, size_t end, const WeightCache::PackedWeights* packed, OutputAllocator* watcher) {
  for (size_t at = begin; at < end; ++at) {
    if (packed != nullptr && packed->skips[at]) continue;
    const Sized& sized = sized_[at];
    if (watcher != nullptr) {
      watcher->watch(at, [&] { launch(at, packed); });
    } else if (sized.batch_threads == 1) {
      launch(at, packed);
    } else {
      const auto run_members = [this, at, packed](int worker, int64_t first, int64_t last) {
        for (size_t own = at + first; own < at + last; ++own)
          executable_.codes[own]->function(arguments_of(own, worker, packed), symbols_.data(), 0, sized_[own].tasks);
      };
      team_.parallel_for(sized.batch_threads, sized.batch, 1, run_members);
      at += sized.batch - 1;
    }
  }
}

}  // namespace xlalite::runtime
