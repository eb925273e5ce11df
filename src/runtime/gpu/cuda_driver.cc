#include "runtime/gpu/cuda_driver.h"

#include <array>
#include <cmath>
#include <list>
#include <map>

#include "base/error.h"
#include "base/forks.h"
#include "base/shared_library.h"
#include "ir/gpu_geometry.h"

namespace xlalite::runtime::cuda {
namespace {

// The values of cuda.h.
constexpr int kOutOfMemory = 2;
constexpr int kNotReady = 600;
constexpr unsigned kWithoutTiming = 2;
constexpr int kMajorCapability = 75;
constexpr int kMinorCapability = 76;
constexpr int kMostDynamicSharedBytes = 8;
constexpr int kErrorLog = 5;
constexpr int kErrorLogBytes = 6;

const SharedLibrary& driver() {
  static const SharedLibrary library({"libcuda.so.1"}, "NVIDIA's driver is not installed");
  return library;
}

void require_success(const char* function, int result, std::string_view log = {}) {
  if (result == 0) return;
  const char* words = nullptr;
  driver().call("cuGetErrorString", result, &words);
  throw GpuError("{} failed: {}{}{}", function, words == nullptr ? text("error {}", result) : words,
                 log.empty() ? "" : ": ", log);
}

template <typename... Arguments>
void call_driver(const char* function, Arguments... arguments) {
  require_success(function, driver().call(function, arguments...));
}

// CUDA does not promise that an asynchronous copy has read its source when it returns. An event behind it tells.
class Uploads {
 public:
  void start(void* to, std::vector<char> bytes, void* stream) {
    std::list<Upload> own;
    Upload& upload = own.emplace_back(std::move(bytes));
    call_driver("cuEventCreate", &upload.event, kWithoutTiming);
    int result = driver().call("cuMemcpyHtoDAsync_v2", to, upload.bytes.data(), upload.bytes.size(), stream);
    if (result == 0) result = driver().call("cuEventRecord", upload.event, stream);
    const std::scoped_lock lock(mutex_);
    std::list<Upload>& pending = by_stream_[stream];
    for (; !pending.empty() && driver().call("cuEventQuery", pending.front().event) != kNotReady; pending.pop_front())
      driver().call("cuEventDestroy_v2", pending.front().event);
    pending.splice(pending.end(), own);
    require_success("cuMemcpyHtoDAsync", result);
  }

 private:
  struct Upload {
    std::vector<char> bytes;
    void* event = nullptr;
  };

  Mutex mutex_;
  std::map<void*, std::list<Upload>> by_stream_;
};

}  // namespace

int driver_version() {
  call_driver("cuInit", 0U);
  int version = 0;
  call_driver("cuDriverGetVersion", &version);
  return version / 1000;
}

Target current_target() {
  Target target;
  int device = 0;
  int minor = 0;
  call_driver("cuCtxGetCurrent", &target.context);
  call_driver("cuCtxGetDevice", &device);
  call_driver("cuDeviceGetAttribute", &target.architecture, kMajorCapability, device);
  call_driver("cuDeviceGetAttribute", &minor, kMinorCapability, device);
  target.architecture = 10 * target.architecture + minor;
  return target;
}

void use_first_gpu() {
  driver_version();
  int device = 0;
  void* context = nullptr;
  call_driver("cuDeviceGet", &device, 0);
  call_driver("cuDevicePrimaryCtxRetain", &context, device);
  call_driver("cuCtxSetCurrent", context);
}

InContext::InContext(void* context) { call_driver("cuCtxPushCurrent_v2", context); }

InContext::~InContext() {
  void* popped = nullptr;
  driver().call("cuCtxPopCurrent_v2", &popped);
}

void* allocate_memory(size_t bytes) {
  void* address = nullptr;
  const int result = driver().call("cuMemAlloc_v2", &address, bytes);
  if (result != kOutOfMemory) require_success("cuMemAlloc", result);
  return result == 0 ? address : nullptr;
}

void free_memory(void* address) noexcept { driver().call("cuMemFree_v2", address); }

void Stream::launch(void* function, Geometry geometry, std::span<int64_t> parameters) const {
  void* only_parameter = parameters.data();
  call_driver("cuLaunchKernel", function, geometry.blocks, 1U, 1U, geometry.threads, 1U, 1U, geometry.shared_bytes,
              handle, &only_parameter, static_cast<void**>(nullptr));
}

void Stream::upload(void* to, std::vector<char> from) const {
  static Uploads& uploads = *new Uploads;  // Copies may be under way at exit.
  if (!from.empty()) uploads.start(to, std::move(from), handle);
}

void Stream::copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) call_driver("cuMemcpyDtoDAsync_v2", to, from, bytes, handle);
}

void Stream::download(std::span<char> to, const void* from) const {
  if (!to.empty()) call_driver("cuMemcpyDtoHAsync_v2", to.data(), from, to.size(), handle);
  wait();
}

void Stream::wait() const { call_driver("cuStreamSynchronize", handle); }

Moment::Moment(const Stream& stream) {
  void* event = nullptr;
  call_driver("cuEventCreate", &event, 0U);
  event_.reset(event, [](void* own) { driver().call("cuEventDestroy_v2", own); });
  call_driver("cuEventRecord", event, stream.handle);
}

std::optional<int64_t> Moment::nanoseconds_since(const Moment& earlier) const {
  float milliseconds = 0;
  const int result = driver().call("cuEventElapsedTime", &milliseconds, earlier.event_.get(), event_.get());
  if (result == kNotReady) return std::nullopt;
  require_success("cuEventElapsedTime", result);
  return std::llround(1e6 * milliseconds);
}

Module::Module(const std::string& binary, void* context) : context_(context) {
  const InContext current(context);
  // The log says why PTX does not compile. Its size stands in the place of a pointer.
  std::array<char, 4096> log = {};
  std::array options = {kErrorLog, kErrorLogBytes};
  std::array<uintptr_t, 2> values = {reinterpret_cast<uintptr_t>(log.data()), log.size() - 1};
  const int result = driver().call("cuModuleLoadDataEx", &handle_, binary.data(), static_cast<unsigned>(options.size()),
                                   options.data(), values.data());
  require_success("cuModuleLoadDataEx", result, log.data());
}

void* Module::function(const std::string& kernel) const {
  const InContext current(context_);
  void* function = nullptr;
  call_driver("cuModuleGetFunction", &function, handle_, kernel.c_str());
  call_driver("cuFuncSetAttribute", function, kMostDynamicSharedBytes, static_cast<int>(ir::kMostSharedBytes));
  return function;
}

Module::~Module() {
  try {
    const InContext current(context_);
    call_driver("cuModuleUnload", handle_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): at exit the driver may be gone already.
  }
}

}  // namespace xlalite::runtime::cuda
