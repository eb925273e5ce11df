#include "threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <memory>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names.
#pragma GCC visibility push(default)
extern "C" {
unsigned threadIdx, blockIdx, gridDim;
alignas(16) char shared_memory[64 << 10];
}
#pragma GCC visibility pop

namespace xlalite::stand_in {
namespace {

constexpr unsigned kWarp = 32;
constexpr char kUnwritten = -1;  // As a float, it is NaN.

// A thread runs until it must wait, so one that lacks a barrier reads what its neighbour has not written yet. The
// order alternates, to show that in both directions.
class Block {
 public:
  Block(const std::function<void()>& kernel, unsigned threads) : kernel_(kernel), threads_(threads) { current = this; }

  const char* run() {
    static std::deque<Fiber> fibers;
    size_t used = 0;
    while (started_ < threads_) {
      Fiber& fiber = used++ < fibers.size() ? fibers[used - 1] : fibers.emplace_back();
      getcontext(&fiber.context);
      fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
      fiber.context.uc_link = &scheduler_;
      makecontext(&fiber.context, [] { current->run_threads(); }, 0);
      resume(fiber);
    }
    while (!ready_.empty()) {
      Fiber* fiber = ready_.front();
      ready_.pop_front();
      resume(*fiber);
    }
    return finished_ < threads_ ? "threads wait at a barrier that others never reach" : fault_;
  }

  void meet_block() { meet(barriers_[{0, 0}], threads_); }

  void meet_warp(unsigned mask) {
    if ((mask >> threadIdx % kWarp & 1) == 0) fault_ = "a thread is not in its own mask";
    meet(barriers_[{threadIdx / kWarp, mask}], std::popcount(mask));
  }

  void exchange(unsigned mask, void* value, unsigned bytes, int apart) {
    const unsigned partner = threadIdx ^ apart;
    if (apart >= int{kWarp} || (mask >> partner % kWarp & 1) == 0) fault_ = "a shuffle reads from outside its mask";
    std::memcpy(&offers_.at(threadIdx), value, bytes);
    meet_warp(mask);
    std::memcpy(value, &offers_.at(partner), bytes);
    meet_warp(mask);
  }

  static inline Block* current = nullptr;

 private:
  static constexpr size_t kStackBytes = 256 << 10;

  struct Fiber {
    ucontext_t context = {};
    std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  };

  void run_threads() {
    for (; started_ < threads_; ++finished_) {
      threadIdx = blockIdx % 2 == 0 ? threads_ - ++started_ : started_++;
      kernel_();
    }
  }

  void resume(Fiber& fiber) { swapcontext(&scheduler_, &(running_ = &fiber)->context); }

  void meet(std::deque<Fiber*>& waiting, size_t count) {
    const unsigned own = threadIdx;
    waiting.push_back(running_);
    if (waiting.size() == count) {
      ready_.insert(ready_.end(), waiting.begin(), waiting.end());
      waiting.clear();
    }
    swapcontext(&running_->context, &scheduler_);
    threadIdx = own;
  }

  const std::function<void()>& kernel_;
  unsigned threads_;
  unsigned started_ = 0;
  unsigned finished_ = 0;
  ucontext_t scheduler_ = {};
  Fiber* running_ = nullptr;
  std::deque<Fiber*> ready_;
  std::map<std::pair<unsigned, unsigned>, std::deque<Fiber*>> barriers_;
  std::array<uint64_t, 1024> offers_ = {};
  const char* fault_ = nullptr;
};

}  // namespace

const char* run_grid(const std::function<void()>& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes) {
  std::ranges::fill(shared_memory, kUnwritten);
  gridDim = blocks;
  for (blockIdx = 0; blockIdx < blocks; ++blockIdx) {
    std::fill_n(shared_memory, shared_bytes, kUnwritten);
    if (const char* fault = Block(kernel, threads).run()) return fault;
  }
  const bool stayed_inside =
      std::all_of(shared_memory + shared_bytes, std::end(shared_memory), [](char byte) { return byte == kUnwritten; });
  return stayed_inside ? nullptr : "a kernel writes past its shared memory";
}

#pragma GCC visibility push(default)
extern "C" {
void __syncthreads() { Block::current->meet_block(); }
void __syncwarp(unsigned mask) { Block::current->meet_warp(mask); }
void exchange_in_warp(unsigned mask, void* value, unsigned bytes, int apart) {
  Block::current->exchange(mask, value, bytes, apart);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace xlalite::stand_in
