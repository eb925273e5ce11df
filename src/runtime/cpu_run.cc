#include "runtime/cpu_run.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace xlalite::runtime {
namespace {

using Home = passes::Buffer::Home;

constexpr double kCyclesPerChunk = 20000;  // Each costs an atomic addition.
constexpr int64_t kIterationsBetweenCancellations = 2048;

}  // namespace

bool Frame::run(std::span<const void* const> inputs, const Dims& symbols, Caller& caller) {
  if (!arena_ || symbols != symbols_) {
    symbols_ = symbols;
    size_launches();
    place_temporaries();
  }
  const size_t count = plan_.launches.size();
  place_borders(inputs, caller);
  const std::shared_ptr<const Keeper::Stock> stock = stock_for(inputs, caller);
  Caller* watcher = caller.is_watching() ? &caller : nullptr;
  launch_all(0, plan_.commit, stock.get(), watcher);
  if (!checks_hold(addresses_)) return false;
  caller.commit();
  launch_all(plan_.commit, count, stock.get(), watcher);
  return true;
}

std::shared_ptr<const Keeper::Stock> Frame::stock_for(std::span<const void* const> inputs, Caller& caller) {
  if (!executable_.keeper().has_work()) return nullptr;
  const Keeper::Fill fill = [&](const Keeper::Stock& fresh) { launch_all(0, plan_.launches.size(), &fresh, nullptr); };
  auto lasting = executable_.keeper().stock_for(inputs, [&](int input) { return caller.hold_input(input); }, fill);
  if (!std::exchange(has_run_, true) || (lasting && lasting->is_complete)) return lasting;
  if (!keeper_) keeper_ = std::make_unique<Keeper>(plan_, executable_.image().names, Keeper::Scope::kOneCall);
  auto own = keeper_->stock_for(inputs, [&](int input) { return caller.hold_input_for_call(input); }, fill);
  return own ? own : lasting;
}

bool Frame::can_repeat(const Dims& symbols) const {
  if (!executable_.image().loop) return false;
  double cycles = 0;
  for (const passes::Launch& launch : plan_.launches)
    cycles += launch.is_preparation ? 0 : static_cast<double>(evaluate(launch.work, symbols)) * launch.cycles_per_work;
  const passes::LoopLayout& loop = *executable_.image().loop;
  for (const int id : loop.outputs)
    cycles += static_cast<double>(evaluate(loop.bytes[id], symbols)) * passes::kCyclesPerCopiedByte;
  return cycles <= passes::kMostRepeatedCycles;
}

bool Frame::repeat(std::span<const void* const> inputs, const Dims& symbols, Caller& caller) {
  const passes::LoopLayout& loop = executable_.image().loop.value();
  arena_.reset();
  symbols_ = symbols;
  size_t all_bytes = 0;
  for (const ir::Index& bytes : loop.bytes) all_bytes += aligned(size(bytes));
  const Block memory = allocate(all_bytes);
  std::vector<void*> addresses;
  for (char* free = memory.get(); const ir::Index& bytes : loop.bytes)
    addresses.push_back(std::exchange(free, free + aligned(size(bytes))));
  for (size_t id = 0; const passes::Buffer& buffer : plan_.buffers) {
    const int64_t bytes = size(loop.bytes[id]);
    void*& address = addresses[id++];
    if (buffer.home == Home::kInput && bytes > 0) std::memcpy(address, inputs[buffer.index], bytes);
    if (buffer.home == Home::kInput && bytes == 0) address = const_cast<void*>(inputs[buffer.index]);
    if (buffer.home == Home::kConstant) address = const_cast<char*>(buffer.literal->bytes().data());
    fill_on_host(buffer, symbols_, address);
  }

  const size_t kernel = plan_.launches.size();
  bool is_unfinished = true;
  caller.watch(kernel, [&] {
    do {
      executable_.code(kernel).function()(addresses.data(), symbols_.data(), 0, kIterationsBetweenCancellations);
      if (!checks_hold(addresses)) return;
      is_unfinished = *static_cast<const char*>(addresses[loop.condition]) != 0;
    } while (is_unfinished && !caller.is_cancelled());
  });
  for (int output = 0; output < std::ssize(loop.outputs) && !is_unfinished; ++output) {
    const int id = loop.outputs[output];
    std::memcpy(caller.allocate(output, plan_.buffers[plan_.outputs[output]].type), addresses[id],
                size(loop.bytes[id]));
  }
  return !is_unfinished;
}

int Frame::threads_for(double cycles, int64_t tasks) const {
  const double worth = cycles / executable_.image().least_cycles_per_thread;
  return static_cast<int>(
      std::max(std::min({worth, static_cast<double>(tasks), static_cast<double>(team_.size())}), 1.0));
}

void Frame::size_launches() {
  sized_.clear();
  scratch_bytes_.clear();
  all_scratch_bytes_ = 0;
  int most_threads = 1;
  size_t first = 0;  // Of the batch.
  double batch_cycles = 0;
  for (const passes::Launch& launch : plan_.launches) {
    const double cycles = std::max(static_cast<double>(size(launch.work)) * launch.cycles_per_work, 1.0);
    const int64_t tasks = size(launch.tasks);
    const int threads = sized_.emplace_back(tasks, cycles, threads_for(cycles, tasks), scratch_bytes_.size()).threads;
    size_t scratch = 0;
    for (const ir::Index& bytes : launch.kernel.scratch_bytes)
      scratch += scratch_bytes_.emplace_back(aligned(size(bytes)));
    all_scratch_bytes_ = std::max(all_scratch_bytes_, scratch * threads);
    most_arguments_ = std::max<size_t>(most_arguments_, launch.kernel.buffer_count());
    if (!launch.joins_previous || threads > 1 || sized_[first].threads > 1) {
      first = sized_.size() - 1;
      batch_cycles = 0;
    }
    batch_cycles += cycles;
    sized_[first].batch = static_cast<int>(sized_.size() - first);
    sized_[first].batch_threads = threads_for(batch_cycles, sized_[first].batch);
    most_threads = std::max({most_threads, threads, sized_[first].batch_threads});
  }
  arguments_.resize(most_arguments_ * most_threads);
}

void Frame::place_temporaries() {
  const std::vector<size_t> slots = slot_offsets(plan_, symbols_);
  arena_.reset();
  arena_ = allocate(slots.back() + all_scratch_bytes_);
  scratch_ = arena_.get() + slots.back();
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const passes::Buffer& buffer = plan_.buffers[id];
    // Kernels never write to constants.
    if (buffer.home == Home::kConstant) addresses_[id] = const_cast<char*>(buffer.literal->bytes().data());
    if (buffer.home == Home::kTemporary) addresses_[id] = arena_.get() + slots[buffer.index];
  }
}

void Frame::place_borders(std::span<const void* const> inputs, Caller& caller) {
  place_outputs(plan_, symbols_, caller, addresses_);
  for (size_t id = 0; id < addresses_.size(); ++id) {
    const passes::Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Home::kInput) addresses_[id] = const_cast<void*>(inputs[buffer.index]);
    if (buffer.home == Home::kTemporary) fill_on_host(buffer, symbols_, addresses_[id]);
  }
}

bool Frame::checks_hold(std::span<void* const> addresses) const {
  return std::ranges::all_of(plan_.checks, [&](int check) { return *static_cast<const char*>(addresses[check]) != 0; });
}

void* Frame::address(int buffer, const Keeper::Stock* stock) const {
  return stock != nullptr && stock->addresses[buffer] != nullptr ? stock->addresses[buffer] : addresses_[buffer];
}

void** Frame::arguments_of(size_t launch, int worker, const Keeper::Stock* stock) {
  void** const first = &arguments_[worker * most_arguments_];
  void** next = first;
  for (const int buffer : plan_.launches[launch].buffers) *next++ = address(buffer, stock);
  const auto sizes = std::span(scratch_bytes_)
                         .subspan(sized_[launch].first_scratch, plan_.launches[launch].kernel.scratch_bytes.size());
  char* scratch = scratch_ + worker * std::reduce(sizes.begin(), sizes.end());
  for (const size_t bytes : sizes) *next++ = std::exchange(scratch, scratch + bytes);
  return first;
}

void Frame::launch(size_t at, const Keeper::Stock* stock) {
  const passes::Launch& launch = plan_.launches[at];
  const Sized& sized = sized_[at];
  if (launch.base >= 0 && address(launch.base, stock) != address(launch.buffers.back(), stock)) {
    const passes::Buffer& base = plan_.buffers[launch.base];
    std::memcpy(address(launch.buffers.back(), stock), address(launch.base, stock),
                size(base.elements) * size_of(base.type));
  }
  cpu::KernelFunction* const function = executable_.code(at).function();
  if (sized.threads == 1) return function(arguments_of(at, 0, stock), symbols_.data(), 0, sized.tasks);
  for (int worker = 0; worker < sized.threads; ++worker) arguments_of(at, worker, stock);
  const auto chunk =
      static_cast<int64_t>(static_cast<double>(sized.tasks) * std::min(kCyclesPerChunk / sized.cycles, 1.0));
  team_.parallel_for(sized.threads, sized.tasks, std::max<int64_t>(chunk, 1),
                     [this, function](int worker, int64_t begin, int64_t end) {
                       function(&arguments_[worker * most_arguments_], symbols_.data(), begin, end);
                     });
}

void Frame::launch_all(size_t begin, size_t end, const Keeper::Stock* stock, Caller* watcher) {
  for (size_t at = begin; at < end; ++at) {
    if (stock != nullptr && stock->skips[at]) continue;
    const Sized& sized = sized_[at];
    if (watcher != nullptr) {
      watcher->watch(at, [&] { launch(at, stock); });
    } else if (sized.batch_threads == 1) {
      launch(at, stock);
    } else {
      team_.parallel_for(sized.batch_threads, sized.batch, 1, [&](int worker, int64_t member, int64_t /*end*/) {
        const size_t own = at + member;
        executable_.code(own).function()(arguments_of(own, worker, stock), symbols_.data(), 0, sized_[own].tasks);
      });
      at += sized.batch - 1;
    }
  }
}

}  // namespace xlalite::runtime
