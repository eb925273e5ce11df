// A graph of the tensor IR as machine code, with the plan for its memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/jit.h"
#include "plan/loops.h"
#include "rewrite/passes.h"
#include "runtime/gpu_code.h"
#include "runtime/weight_cache.h"

namespace xlalite::runtime {

struct CompileOptions {
  const cpu::Target& target = cpu::host_target();
  std::optional<gpu::Target> gpu = std::nullopt;  // If set, the code is for that.
  // Gets the name and the text of each stage.
  std::function<void(std::string_view stage, const std::string& content)> dump = nullptr;
  std::vector<passes::Overwrite> overwrites = {};
  bool is_in_loop = false;
  std::optional<passes::Carry> carry = std::nullopt;  // If the graph is the whole body of a loop.
};

// All of an executable but its code, as plain data.
struct Image {
  passes::Plan plan;  // Its kernels have no bodies.
  std::optional<passes::LoopLayout> loop;
  // For each launch, and then for the loop.
  std::vector<Hash> names;
  std::vector<std::string> descriptions;
  double least_cycles_per_thread = 0;
};

// Any number of threads may run one, each in a frame of its own (frame.h).
class Executable {
 public:
  Executable(const ir::Graph& graph, const CompileOptions& options);
  // From what `image` and `objects` gave on an equal machine.
  Executable(Image image, const cpu::Objects& objects, const CompileOptions& options);

  const Image& image() const { return image_; }
  cpu::Objects objects() const;
  size_t kernel_count() const { return image_.names.size(); }
  // Of one for a CPU.
  const cpu::Code& code(size_t kernel) const { return *codes_[kernel]; }
  Keeper& keeper() const { return *keeper_; }
  // Of one for a GPU.
  const DeviceCode& device_code() const { return *device_code_; }

 private:
  void compile_for_cpu(const ir::Graph& graph, const CompileOptions& options, const passes::Trace& trace);
  void compile_for_gpu(const ir::Graph& graph, const CompileOptions& options, const passes::Trace& trace);
  void add_loop(const passes::Machine& machine, const CompileOptions& options);

  Image image_;
  std::vector<std::shared_ptr<const cpu::Code>> codes_;
  std::unique_ptr<Keeper> keeper_;
  std::unique_ptr<DeviceCode> device_code_;
};

}  // namespace xlalite::runtime
