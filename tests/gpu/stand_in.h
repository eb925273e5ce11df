// What the tests and the test device use of the stand-in for CUDA's driver.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace xlalite::stand_in {

// Finishes all work, and lets the host touch the device's memory while it lives.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

// TensorFlow's own GPU device makes its context current for each op. A pluggable device has no way to.
void make_context_current_everywhere();

// Returns the first fault since the last call, or null.
const char* finish_work();

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {
extern std::atomic<int64_t> stand_in_launches;
extern std::atomic<int64_t> stand_in_waits;
extern std::atomic<int64_t> stand_in_uploaded_bytes;

int cuMemAlloc_v2(void** address, size_t bytes);
int cuMemFree_v2(void* address);
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace xlalite::stand_in
#pragma GCC visibility pop
