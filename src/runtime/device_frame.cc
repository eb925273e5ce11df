#include "runtime/device_frame.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "gpu/geometry.h"

namespace xlalite::runtime {
namespace {

class DeviceFrame {
 public:
  DeviceFrame(const Executable& executable, const Device& device, const Dims& symbols)
      : executable_(executable),
        plan_(executable.image().plan),
        device_(device),
        symbols_(symbols),
        addresses_(plan_.buffers.size()) {}

  void run(std::span<const ops::Argument> arguments, std::span<const void* const> inputs, Caller& caller) {
    place_outputs(plan_, symbols_, caller, addresses_);
    const Block arena = place_the_rest(arguments, inputs);
    for (size_t at = 0; at < plan_.launches.size();) {
      const std::span<const passes::Launch> batch = gpu::batch_at(plan_, at);
      if (at == plan_.commit) caller.commit();
      const auto start = [&] { launch(at, batch); };
      caller.is_watching() ? caller.watch(at, start) : start();
      at += batch.size();
    }
  }

 private:
  // Enough to fill a GPU, and few enough that memory can stand in for the shared memory of all.
  static constexpr int64_t kMostOverflowingBlocks = 512;

  int64_t size(const ir::Index& index) const { return evaluate(index, symbols_); }

  int64_t scratch_per_block(const passes::Launch& launch) const {
    return size(gpu::scratch_offsets(launch.kernel).back()) * gpu::teams_per_block(launch.kernel);
  }
  bool overflows(const passes::Launch& launch) const { return scratch_per_block(launch) > gpu::kMostSharedBytes; }

  int64_t blocks_of(const passes::Launch& launch) const {
    const int teams = gpu::teams_per_block(launch.kernel);
    const int64_t blocks = std::max<int64_t>((size(launch.tasks) + teams - 1) / teams, 1);
    return overflows(launch) ? std::min(blocks, kMostOverflowingBlocks) : blocks;
  }

  // The arena holds what comes from the host, in one copy, then the temporaries, and then room for overflows.
  Block place_the_rest(std::span<const ops::Argument> arguments, std::span<const void* const> inputs) {
    std::vector<char> staged;
    std::map<int, size_t> offsets;
    size_t overflow_bytes = 0;
    for (const passes::Launch& launch : plan_.launches) {
      if (overflows(launch))
        overflow_bytes = std::max<size_t>(overflow_bytes, blocks_of(launch) * scratch_per_block(launch));
      for (const int id : launch.buffers) {
        const passes::Buffer& buffer = plan_.buffers[id];
        const bool is_input = buffer.home == passes::Buffer::Home::kInput;
        if (is_input && arguments[buffer.index].data == nullptr) {
          addresses_[id] = const_cast<void*>(inputs[buffer.index]);
          if (reinterpret_cast<uintptr_t>(addresses_[id]) % gpu::kWidestAccess != 0)
            throw Unsupported("an input is not aligned to {} bytes", gpu::kWidestAccess);
        } else if ((is_input || buffer.is_from_host()) && offsets.try_emplace(id, staged.size()).second) {
          const size_t bytes = size(buffer.elements) * size_of(buffer.type);
          staged.resize(staged.size() + aligned(bytes));
          if (is_input) std::copy_n(static_cast<const char*>(inputs[buffer.index]), bytes, staged.data() + offsets[id]);
          fill_on_host(buffer, symbols_, staged.data() + offsets[id]);
        }
      }
    }
    const std::vector<size_t> slots = slot_offsets(plan_, symbols_);
    const size_t bytes = staged.size() + slots.back() + overflow_bytes;
    Block arena = bytes == 0 ? nullptr : device_.allocate(bytes);
    for (int id = 0; const passes::Buffer& buffer : plan_.buffers) {
      if (buffer.home == passes::Buffer::Home::kTemporary) offsets.try_emplace(id, staged.size() + slots[buffer.index]);
      ++id;
    }
    for (const auto& [id, offset] : offsets) addresses_[id] = arena.get() + offset;
    overflow_ = arena.get() + staged.size() + slots.back();
    device_.stream.upload(arena.get(), staged);
    return arena;
  }

  void launch(size_t first, std::span<const passes::Launch> batch) const {
    std::vector<int64_t> words;
    std::vector<int64_t> addresses;
    int64_t blocks = 0;
    for (const passes::Launch& launch : batch) {
      words.insert(words.end(), {blocks += blocks_of(launch), std::ssize(addresses)});
      for (const int id : launch.buffers) addresses.push_back(reinterpret_cast<intptr_t>(addresses_[id]));
      if (!launch.kernel.scratch_bytes.empty())
        addresses.push_back(overflows(launch) ? reinterpret_cast<intptr_t>(overflow_) : 0);
    }
    ensure(blocks <= INT32_MAX, "a kernel has {} blocks", blocks);
    words.insert(words.end(), addresses.begin(), addresses.end());
    words.insert(words.end(), symbols_.begin(), symbols_.end());
    words.push_back(0);  // A kernel with no symbols still has room for one.
    const gpu::Geometry geometry{static_cast<unsigned>(blocks),
                                 static_cast<unsigned>(gpu::threads_per_block(batch[0].kernel)),
                                 static_cast<unsigned>(overflows(batch[0]) ? 0 : scratch_per_block(batch[0]))};
    device_.stream.launch(executable_.gpu_function(first), geometry, words);
  }

  const Executable& executable_;
  const passes::Plan& plan_;
  const Device& device_;
  const Dims& symbols_;
  std::vector<void*> addresses_;
  char* overflow_ = nullptr;
};

}  // namespace

void run_on_device(const Executable& executable, const Device& device, std::span<const ops::Argument> arguments,
                   std::span<const void* const> addresses, const Dims& symbols, Caller& caller) {
  DeviceFrame(executable, device, symbols).run(arguments, addresses, caller);
}

}  // namespace xlalite::runtime
