#include "runtime/cpu_run.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/clock.h"

namespace xlalite::runtime {
namespace {

using Home = ir::Buffer::Home;

}  // namespace

bool CpuRun::run(std::span<const void* const> inputs, const Dims& symbols, OutputAllocator& caller) {
  if (!plan_.sets.empty()) symbols_ = symbols;
  if (!arena_ || symbols != given_symbols_) {
    symbols_ = given_symbols_ = symbols;
    size_launches();
    place_temporaries();
  }
  const size_t count = plan_.launches.size();
  abandoned_iterations_.reset();
  place_borders(inputs, caller);
  const std::shared_ptr<const WeightCache::PackedWeights> packed = packed_for(inputs, caller);
  executable_.weight_cache->require_room(packed.get(), addresses_);
  OutputAllocator* watcher = caller.is_watching() ? &caller : nullptr;
  if (!plan_.control.empty() && !run_control(packed.get(), caller, watcher)) return false;
  place_late_outputs();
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

struct CpuRun::ControlRun : Launcher {
  static int64_t serve(Launcher* self, int64_t begin, int64_t end) noexcept {
    ControlRun& own = *static_cast<ControlRun*>(self);
    try {
      return own.do_work(begin, end) && own.may_go_on(begin, end) ? 1 : 0;
    } catch (...) {
      own.error = std::current_exception();
      return 0;
    }
  }

  bool do_work(int64_t begin, int64_t end) {
    if (begin == kCommitted) {
      caller.commit_host_calls();
    } else if (begin == kClear) {
      run.clear(static_cast<int>(end));
    } else if (begin == kSet) {
      return run.set_sizes(run.plan_.sets[end], *this);
    } else if (begin == kCopy) {
      run.copy_late(run.plan_.late_copies[end], packed);
    } else if (begin < end && run.plan_.launches[begin].host) {
      return run.call_host(begin, packed, caller);
    } else {
      run.launch_all(begin, end, packed, watcher);
    }
    return true;
  }

  bool may_go_on(int64_t begin, int64_t end) {
    if (run.plan_.commits_iterations()) {
      if (begin != end) return true;  // Between two launches, an iteration may be half written.
      if (!std::exchange(has_looked_in, true)) caller.commit();
    }
    if (caller.is_cancelled()) return false;
    if (std::exchange(iterations_at_look, iterations) == iterations || !caller.wants_turn(iterations)) return true;
    must_pause = true;
    is_abandoned = begin != kCommitted && caller.is_turn_overdue();
    return !is_abandoned;
  }

  CpuRun& run;
  const WeightCache::PackedWeights* packed;
  OutputAllocator& caller;
  OutputAllocator* watcher;
  bool has_looked_in = false;
  bool is_abandoned = false;
  int64_t iterations_at_look = 0;
  std::exception_ptr error = nullptr;  // It cannot pass through generated code.
};

void CpuRun::clear(int id) {
  const ir::Buffer& buffer = plan_.buffers[id];
  const size_t bytes = size(buffer.elements) * size_of(buffer.type);
  buffer.overwrites < 0 ? fill_with_zeros(addresses_[id], bytes) : (void)std::memset(addresses_[id], 0, bytes);
}

bool CpuRun::set_sizes(const ir::PlannedSet& set, Launcher& launcher) {
  const int64_t read = set.source < 0 ? 0 : *static_cast<const int64_t*>(addresses_[set.source]);
  if (const std::optional<size_t> limit = set.sizes.apply(symbols_, read)) {
    launcher.failure = set.first_failure + static_cast<int>(*limit);
    return false;
  }
  for (const int id : set.refills) {
    if (plan_.buffers[id].home == Home::kTemporary || !plan_.has_late_outputs)
      prefill(plan_.buffers[id], symbols_, addresses_[id]);
  }
  return true;
}

void CpuRun::reserve(int buffer, const ir::Index& bytes) {
  if (!plan_.buffers[buffer].is_late) return;
  if (plan_.buffers[buffer].home == Home::kOutput) return place_late_outputs();
  addresses_[buffer] = late_buffers_.reserve(plan_, buffer, size(bytes));
}

void CpuRun::copy_late(const ir::LateCopy& copy, const WeightCache::PackedWeights* packed) {
  reserve(copy.from, copy.bytes);
  reserve(copy.to, copy.bytes);
  if (const int64_t bytes = size(copy.bytes); bytes > 0)
    std::memmove(addresses_[copy.to], address(copy.from, packed), bytes);
}

void CpuRun::resize(size_t launch) {
  const ir::Launch& own = plan_.launches[launch];
  for (size_t at = 0; const ir::Index& bytes : own.late_bytes) reserve(own.buffers[at++], bytes);
  SizedLaunch& sized = sharing_.launches[launch];
  sharing_.resize(sized, own, symbols_);
  if (const size_t needed = sized.scratch_stride * sized.threads; needed > scratch_room_) {
    late_scratch_ = allocate(2 * needed);
    scratch_room_ = 2 * needed;
    scratch_ = late_scratch_.get();
  }
}

void CpuRun::place_late_outputs() {
  if (awaits_outputs_ == nullptr) return;
  awaits_outputs_->note_symbols(symbols_);
  place_outputs(plan_, symbols_, *std::exchange(awaits_outputs_, nullptr), addresses_);
}

bool CpuRun::run_control(const WeightCache::PackedWeights* packed, OutputAllocator& caller, OutputAllocator* watcher) {
  ControlRun launcher{{ControlRun::serve}, *this, packed, caller, watcher};
  std::vector<void*> addresses(addresses_.size() + 1 + plan_.slots.size());
  for (int id = 0; id < std::ssize(addresses_); ++id) addresses[id] = address(id, packed);
  addresses[addresses_.size()] = static_cast<Launcher*>(&launcher);
  const size_t kernel = plan_.launches.size();
  const auto start = [&] { executable_.codes[kernel]->function(addresses.data(), symbols_.data(), 0, 0); };
  const bool has_choice = sharing_.small_cycles > 0;
  runs_small_launches_alone_ = has_choice && executable_.loop_sharing->choice.prefers_alone();
  const Clock::Time before = has_choice ? Clock::now() : Clock::Time();
  watcher != nullptr ? watcher->watch(kernel, start) : start();
  if (has_choice) note_loop_time(nanoseconds_since(before), launcher.iterations);
  if (launcher.error) std::rethrow_exception(launcher.error);
  ending_ = launcher.ending;
  failure_ = launcher.failure;
  kept_iterations_ = ending_ == Launcher::Ending::kFinished ? launcher.iterations : launcher.committed_iterations;
  if (launcher.is_abandoned) abandoned_iterations_ = launcher.iterations - kept_iterations_;
  return ending_ != Launcher::Ending::kVoid;
}

// A long run is not worth a trial, which may slow it down.
void CpuRun::note_loop_time(int64_t nanoseconds, int64_t iterations) const {
  constexpr int64_t kLongestTrial = 100'000'000;
  auto& [choice, cold_runs] = *executable_.loop_sharing;
  if (cold_runs > 0) {
    --cold_runs;
  } else if (iterations > 0 && (runs_small_launches_alone_ || nanoseconds < kLongestTrial)) {
    choice.note(runs_small_launches_alone_,
                static_cast<double>(nanoseconds) / static_cast<double>(iterations) / sharing_.small_cycles);
  }
}

void CpuRun::size_launches() {
  sharing_ = Sharing(executable_.layout, symbols_, team_.size());
  most_arguments_ = 0;
  for (const ir::Launch& launch : plan_.launches)
    most_arguments_ = std::max(most_arguments_, launch.buffers.size() + launch.kernel.scratch_bytes.size());
  // No two workers write to one cache line.
  if (sharing_.most_threads > 1) most_arguments_ += kAlignment / sizeof(void*);
  arguments_.resize(most_arguments_ * sharing_.most_threads);
}

void CpuRun::place_temporaries() {
  const std::vector<size_t> slots = slot_offsets(plan_, symbols_);
  arena_.reset();
  arena_ = allocate(slots.back() + sharing_.all_scratch_bytes);
  scratch_ = arena_.get() + slots.back();
  scratch_room_ = sharing_.all_scratch_bytes;
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const ir::Buffer& buffer = plan_.buffers[id];
    // Kernels never write to constants.
    if (buffer.home == Home::kConstant) addresses_[id] = const_cast<char*>(buffer.literal->bytes().data());
    if (buffer.home == Home::kTemporary) addresses_[id] = arena_.get() + slots[buffer.index];
  }
}

void CpuRun::place_borders(std::span<const void* const> inputs, OutputAllocator& caller) {
  awaits_outputs_ = plan_.has_late_outputs ? &caller : nullptr;
  if (!plan_.has_late_outputs) place_outputs(plan_, symbols_, caller, addresses_);
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const ir::Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Home::kInput) addresses_[id] = const_cast<void*>(inputs[buffer.index]);
    if (buffer.home == Home::kTemporary) prefill(buffer, symbols_, addresses_[id]);
  }
}

void* CpuRun::address(int buffer, const WeightCache::PackedWeights* packed) const {
  return packed != nullptr && packed->addresses[buffer] != nullptr ? packed->addresses[buffer] : addresses_[buffer];
}

void** CpuRun::arguments_of(size_t launch, int worker, const WeightCache::PackedWeights* packed) {
  void** const first = &arguments_[worker * most_arguments_];
  void** next = first;
  for (const int buffer : plan_.launches[launch].buffers) *next++ = address(buffer, packed);
  const SizedLaunch& sized = sharing_.launches[launch];
  const auto sizes = std::span(sharing_.scratch_bytes)
                         .subspan(sized.first_scratch, plan_.launches[launch].kernel.scratch_bytes.size());
  char* scratch = scratch_ + worker * sized.scratch_stride;
  for (const size_t bytes : sizes) *next++ = std::exchange(scratch, scratch + bytes);
  return first;
}

void CpuRun::launch(size_t at, const WeightCache::PackedWeights* packed) {
  const ir::Launch& launch = plan_.launches[at];
  SizedLaunch& sized = sharing_.launches[at];
  if (launch.is_resized) resize(at);
  if (launch.base >= 0 && address(launch.base, packed) != address(launch.buffers.back(), packed)) {
    const ir::Buffer& base = plan_.buffers[launch.base];
    const int64_t bytes =
        launch.late_bytes.empty() ? size(base.elements) * size_of(base.type) : size(launch.late_bytes.back());
    if (bytes > 0) std::memcpy(address(launch.buffers.back(), packed), address(launch.base, packed), bytes);
  }
  if (sized.tasks <= 0) return;
  const auto run_tasks = [this, at, packed](int worker, int64_t begin, int64_t end) {
    executable_.codes[at]->function(arguments_of(at, worker, packed), symbols_.data(), begin, end);
  };
  if (sized.threads == 1 || (sized.is_small && runs_small_launches_alone_)) return run_tasks(0, 0, sized.tasks);
  const auto chunk = static_cast<int64_t>(static_cast<double>(sized.tasks) *
                                          std::min(executable_.layout.costs.chunk / sized.cycles, 1.0));
  team_.parallel_for(sized.threads, sized.tasks, std::max<int64_t>(chunk, 1), run_tasks);
}

void CpuRun::launch_batch(size_t at, const WeightCache::PackedWeights* packed) {
  const auto run_pieces = [this, at, packed](int worker, int64_t begin, int64_t end) {
    const auto members = std::span(sharing_.launches).subspan(at, sharing_.launches[at].batch);
    for (int64_t piece = begin; piece < end; ++piece) {
      const auto member = std::ranges::upper_bound(members, piece, {}, &SizedLaunch::first_piece) - 1;
      const size_t own = at + (member - members.begin());
      const int64_t part = piece - member->first_piece;
      if (member->tasks <= 0) continue;
      executable_.codes[own]->function(arguments_of(own, worker, packed), symbols_.data(),
                                       member->tasks * part / member->threads,
                                       member->tasks * (part + 1) / member->threads);
    }
  };
  const SizedLaunch& last = sharing_.launches[at + sharing_.launches[at].batch - 1];
  team_.parallel_for(sharing_.launches[at].batch_threads, last.first_piece + last.threads, 1, run_pieces);
}

bool CpuRun::call_host(size_t at, const WeightCache::PackedWeights* packed, OutputAllocator& caller) {
  const ir::Launch& launch = plan_.launches[at];
  if (launch.is_resized) resize(at);
  return caller.call_host(launch.host.value(), {arguments_of(at, 0, packed), launch.buffers.size()}, symbols_);
}

void CpuRun::launch_all(size_t begin, size_t end, const WeightCache::PackedWeights* packed, OutputAllocator* watcher) {
  for (size_t at = begin; at < end; ++at) {
    if (packed != nullptr && packed->skips[at]) continue;
    const SizedLaunch& sized = sharing_.launches[at];
    if (watcher != nullptr) {
      watcher->watch(at, [&] { launch(at, packed); });
    } else if (sized.batch_threads == 1 || (runs_small_launches_alone_ && at < plan_.controlled)) {
      launch(at, packed);
    } else {
      launch_batch(at, packed);
      at += sized.batch - 1;
    }
  }
}

}  // namespace xlalite::runtime
