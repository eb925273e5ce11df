// What we use of CUDA's driver API. Every failure is a GpuError with the driver's words.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace xlalite::runtime {

// NVRTC or the driver has failed, and the message has their words. A graph that we refuse is merely Unsupported.
class GpuError : public Unsupported {
  using Unsupported::Unsupported;
};

}  // namespace xlalite::runtime

namespace xlalite::runtime::cuda {

struct Target {
  int architecture = 0;     // 90 for sm_90.
  void* context = nullptr;  // Null if code is only compiled, and not loaded.
};

struct Binary {
  std::string bytes;
  int spilled_bytes = 0;  // Of registers, over all kernels.
  bool is_ptx = false;    // The driver then makes the machine code, and the spills are not known.
};

// The major version of CUDA that the driver supports. Throws Unsupported if there is no driver, or no GPU.
int driver_version();
// That of the calling thread's context.
Target current_target();
// For a program that has no context: makes that of the first GPU current.
void use_first_gpu();

// Makes a context that of the calling thread, while it lives.
class InContext {
 public:
  explicit InContext(void* context);
  ~InContext();
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
};

// Null if the GPU is full.
void* allocate_memory(size_t bytes);
void free_memory(void* address) noexcept;

struct Geometry {
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;
};

// Only `download` and `wait` wait for the device.
struct Stream {
  void launch(void* function, Geometry geometry, std::span<int64_t> parameters) const;
  // Keeps the bytes until the stream has read them.
  void upload(void* to, std::vector<char> from) const;
  void copy(void* to, const void* from, size_t bytes) const;
  void download(std::span<char> to, const void* from) const;
  void wait() const;

  void* handle = nullptr;
};

// The moment at which a stream has done all the work that it has now.
class Moment {
 public:
  explicit Moment(const Stream& stream);

  // Nothing if the stream has not come this far. It never waits.
  std::optional<int64_t> nanoseconds_since(const Moment& earlier) const;

 private:
  std::shared_ptr<void> event_;
};

// Kernels, loaded into a context.
class Module {
 public:
  Module(const std::string& binary, void* context);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  void* function(const std::string& kernel) const;

 private:
  void* context_;
  void* handle_ = nullptr;
};

}  // namespace xlalite::runtime::cuda
