#include "runtime/pool.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <vector>

#include "base/forks.h"
#include "base/memory_room.h"
#include "ir/plan.h"

namespace xlalite::runtime {
namespace {

constexpr size_t kMostIdleBytes = size_t{512} << 20;
// A miss shows that the sizes in use have changed. Trimming to this keeps the process's peak close to what is live.
constexpr size_t kIdleBytesAfterMiss = size_t{48} << 20;
// Up to this, it is not worth asking how much memory is free.
constexpr size_t kHarmlessIdleBytes = size_t{16} << 20;
// TensorFlow has often just run such a call, and the C library keeps the memory that it freed. That would count twice.
constexpr size_t kLeastBytesToTrimHeap = size_t{64} << 20;
constexpr size_t kPage = 4096;

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Eight sizes to each power of two, so that similar requests share blocks.
size_t size_class(size_t bytes) { return rounded_up(bytes, std::max(std::bit_floor(bytes) / 8, kPage)); }

char* map_pages(size_t bytes) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  char* start = static_cast<char*>(mapping);
  if (slack == 0) return start;
  const size_t skipped = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  if (skipped > 0) munmap(start, skipped);
  munmap(start + skipped + bytes, slack - skipped);
  madvise(start + skipped, bytes, MADV_HUGEPAGE);
  return start + skipped;
}

class Pool {
 public:
  char* take(size_t capacity) {
    std::unique_lock lock(mutex_);
    // The latest block is the likeliest to be in cache.
    const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), capacity, &Idle::capacity);
    if (found == idle_.rend()) {
      trim(kIdleBytesAfterMiss, lock);
      lock.unlock();
      if (capacity >= kLeastBytesToTrimHeap) malloc_trim(0);
      return map_pages(capacity);
    }
    char* data = found->data;
    idle_.erase(std::next(found).base());
    idle_bytes_ -= capacity;
    return data;
  }

  // The application cannot take idle blocks back, so it must find at least as much memory free.
  void give(char* data, size_t capacity) {
    const size_t idle = idle_bytes_ + capacity;
    const size_t limit = idle <= kHarmlessIdleBytes ? kMostIdleBytes : (idle + recent_memory_room().free) / 2;
    std::unique_lock lock(mutex_);
    idle_.push_back({data, capacity});
    idle_bytes_ += capacity;
    trim(std::min(limit, kMostIdleBytes), lock);
  }

  void release() {
    std::unique_lock lock(mutex_);
    trim(0, lock);
    idle_ = std::vector<Idle>();  // An export may be closed next, and must leave nothing.
  }

 private:
  struct Idle {
    char* data;
    size_t capacity;
  };

  // Unmapping interrupts every core that the process runs on, so no other thread waits for it.
  void trim(size_t limit, std::unique_lock<Mutex>& lock) {
    while (idle_bytes_ > limit) {
      const Idle oldest = idle_.front();
      idle_.erase(idle_.begin());
      idle_bytes_ -= oldest.capacity;
      lock.unlock();
      munmap(oldest.data, oldest.capacity);
      lock.lock();
    }
  }

  Mutex mutex_;
  std::vector<Idle> idle_;  // The oldest first.
  std::atomic<size_t> idle_bytes_ = 0;
};

// It is never destroyed, since tensors may outlive static destructors.
constinit union LastingPool {
  constexpr LastingPool() : pool() {}
  ~LastingPool() {}  // NOLINT(modernize-use-equals-default)
  Pool pool;
} lasting;

}  // namespace

void ReturnToPool::operator()(char* data) const {
  if (device != nullptr) return device->give(data, capacity);
  if (capacity < kLeastPooledBytes) return ::operator delete(data - data[-1]);
  lasting.pool.give(data, capacity);
}

void fill_with_zeros(void* data, size_t bytes) {
  constexpr size_t kLeastSparseBytes = 64 << 20;
  static const auto kSystemPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  char* const start = static_cast<char*>(data);
  const size_t head = -reinterpret_cast<uintptr_t>(start) % kSystemPage;
  const size_t pages = bytes < ir::kLeastUntouchedBytes ? 0 : (bytes - head) / kSystemPage * kSystemPage;
  if (pages == 0 || madvise(start + head, pages, MADV_DONTNEED) != 0) {  // Locked memory cannot be dropped.
    std::fill_n(start, bytes, 0);
    return;
  }
  // A huge page would make a small row cost 2 MB.
  if (pages >= kLeastSparseBytes) madvise(start + head, pages, MADV_NOHUGEPAGE);
  std::fill_n(start, head, 0);
  std::fill(start + head + pages, start + bytes, 0);
}

void release_idle_memory() { lasting.pool.release(); }

Memory allocate(size_t bytes) {
  if (bytes < kLeastPooledBytes) {
    // An aligned allocation takes four times as long. The byte in front says how far back the memory starts.
    char* start = static_cast<char*>(::operator new(bytes + kAlignment));
    char* data = start + kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
    data[-1] = static_cast<char>(data - start);
    return {data, {bytes}};
  }
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  return {lasting.pool.take(size_class(bytes)), {size_class(bytes)}};
}

}  // namespace xlalite::runtime
