// A device of the type GPU, which TensorFlow loads through its interface for pluggable devices. Its memory and its one
// queue of work are those of the stand-in for CUDA's driver.
#include <atomic>
#include <new>
#include <tuple>

#include "stand_in.h"
#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

#pragma GCC visibility push(default)
extern "C" {
std::atomic<int64_t> test_device_downloads = 0;
}
#pragma GCC visibility pop

namespace xlalite::stand_in {
namespace {

constexpr int64_t kMemoryBytes = int64_t{4} << 30;
constexpr size_t kAlignment = 256;

// Converts to a callback of any type.
constexpr auto kNothing = [](auto...) {};

void finish(TF_Status* status) {
  if (const char* fault = finish_work()) TF_SetStatus(status, TF_INTERNAL, fault);
}

void copy(void* to, const void* from, uint64_t bytes) { cuMemcpyDtoDAsync_v2(to, from, bytes, nullptr); }

void add_memory(SP_StreamExecutor& executor) {
  executor.allocate = [](const SP_Device*, uint64_t bytes, int64_t, SP_DeviceMemoryBase* memory) {
    *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, nullptr, bytes, 0};
    cuMemAlloc_v2(&memory->opaque, bytes);
  };
  executor.deallocate = [](const SP_Device*, SP_DeviceMemoryBase* memory) { cuMemFree_v2(memory->opaque); };
  executor.host_memory_allocate = [](const SP_Device*, uint64_t bytes) {
    return ::operator new(bytes, std::align_val_t{kAlignment});
  };
  executor.host_memory_deallocate = [](const SP_Device*, void* address) {
    ::operator delete(address, std::align_val_t{kAlignment});
  };
  executor.get_allocator_stats = [](auto...) -> TF_Bool { return 0; };
  executor.device_memory_usage = [](const SP_Device*, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = kMemoryBytes;
    return 1;
  };
}

void add_copies(SP_StreamExecutor& executor) {
  executor.memcpy_dtoh = [](auto, auto, void* to, auto* from, uint64_t bytes, auto) {
    ++test_device_downloads;
    copy(to, from->opaque, bytes);
  };
  executor.memcpy_htod = [](auto, auto, auto* to, const void* from, uint64_t bytes, auto) {
    copy(to->opaque, from, bytes);
  };
  executor.memcpy_dtod = [](auto, auto, auto* to, auto* from, uint64_t bytes, auto) {
    copy(to->opaque, from->opaque, bytes);
  };
  const auto refuse = [](auto... arguments) {
    TF_SetStatus(std::get<TF_Status*>(std::tuple(arguments...)), TF_UNIMPLEMENTED, "the test device lacks this");
  };
  executor.sync_memcpy_dtoh = refuse;
  executor.sync_memcpy_htod = refuse;
  executor.sync_memcpy_dtod = refuse;
  executor.mem_zero = refuse;
  executor.memset = refuse;
  executor.memset32 = refuse;
}

// All work is in one order, so streams and events need no state.
void add_streams(SP_StreamExecutor& executor) {
  executor.create_stream = kNothing;
  executor.destroy_stream = kNothing;
  executor.create_stream_dependency = kNothing;
  executor.get_stream_status = kNothing;
  executor.create_event = kNothing;
  executor.destroy_event = kNothing;
  executor.record_event = kNothing;
  executor.wait_for_event = kNothing;
  executor.create_timer = kNothing;
  executor.destroy_timer = kNothing;
  executor.start_timer = kNothing;
  executor.stop_timer = kNothing;
  executor.get_event_status = [](auto...) { return finish_work() == nullptr ? SE_EVENT_COMPLETE : SE_EVENT_ERROR; };
  executor.block_host_for_event = [](auto, auto, TF_Status* status) { finish(status); };
  executor.synchronize_all_activity = [](auto, TF_Status* status) { finish(status); };
  executor.host_callback = [](auto, auto, SE_StatusCallbackFn callback, void* argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    finish(status);
    callback(argument, status);
    TF_DeleteStatus(status);
    return 1;
  };
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): TensorFlow's name.
extern "C" __attribute__((visibility("default"))) void SE_InitPlugin(SE_PlatformRegistrationParams* parameters,
                                                                     TF_Status* /*status*/) {
  make_context_current_everywhere();
  *parameters->platform = {SP_PLATFORM_STRUCT_SIZE,       nullptr, "STAND_IN", "GPU",
                           /*supports_unified_memory=*/0,
                           /*use_bfc_allocator=*/1,
                           /*force_memory_growth=*/1};
  parameters->destroy_platform = kNothing;
  parameters->destroy_platform_fns = kNothing;
  SP_PlatformFns& functions = *parameters->platform_fns;
  functions.get_device_count = [](auto, int* count, auto) { *count = 1; };
  functions.create_device = [](auto, SE_CreateDeviceParams* device, auto) {
    device->device->ordinal = device->ordinal;
  };
  functions.create_stream_executor = [](auto, SE_CreateStreamExecutorParams* executor, auto) {
    add_memory(*executor->stream_executor);
    add_copies(*executor->stream_executor);
    add_streams(*executor->stream_executor);
  };
  functions.destroy_device = kNothing;
  functions.create_device_fns = kNothing;
  functions.destroy_device_fns = kNothing;
  functions.destroy_stream_executor = kNothing;
  functions.create_timer_fns = [](auto, SP_TimerFns* timer, auto) {
    timer->nanoseconds = [](auto) { return uint64_t{0}; };
  };
  functions.destroy_timer_fns = kNothing;
}

}  // namespace xlalite::stand_in
