#include "runtime/gpu/run.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/gpu_geometry.h"

namespace xlalite::runtime {
namespace {

class GpuRun {
 public:
  GpuRun(const Executable& executable, const Gpu& device, const Dims& symbols)
      : code_(*executable.gpu_code),
        plan_(executable.layout.plan),
        device_(device),
        symbols_(symbols),
        addresses_(plan_.buffers.size()) {
    for (const ir::Launch& launch : plan_.launches) {
      const int teams = ir::teams_per_block(launch.kernel);
      Blocks blocks{std::max<int64_t>((size(launch.tasks) + teams - 1) / teams, 1),
                    size(code_.scratch_per_block(blocks_.size()))};
      if (blocks.overflow()) blocks.count = std::min(blocks.count, kMostOverflowingBlocks);
      blocks_.push_back(blocks);
    }
  }

  void run(std::span<const ir::Argument> arguments, std::span<const void* const> inputs, OutputAllocator& caller) {
    place_outputs(plan_, symbols_, caller, addresses_);
    const Memory arena = place_the_rest(arguments, inputs);
    for (const GpuCode::Batch& batch : code_.batches()) {
      if (batch.first == plan_.commit) caller.commit();
      const auto start = [&] { launch(batch); };
      caller.is_watching() ? caller.watch(batch.first, start) : start();
    }
  }

 private:
  // Enough to fill a GPU, and few enough that memory can stand in for the shared memory of all.
  static constexpr int64_t kMostOverflowingBlocks = 512;

  // Those of one launch.
  struct Blocks {
    bool overflow() const { return scratch_bytes > ir::kMostSharedBytes; }

    int64_t count;
    int64_t scratch_bytes;  // Of each.
  };

  int64_t size(const ir::Index& index) const { return evaluate(index, symbols_); }

  // The arena holds the sizes and inputs that come from the CPU, in one copy, then the temporaries, and then room for
  // overflows.
  Memory place_the_rest(std::span<const ir::Argument> arguments, std::span<const void* const> inputs) {
    std::vector<char> staged;
    std::map<int, size_t> offsets;
    size_t overflow_bytes = 0;
    for (const Blocks& blocks : blocks_) {
      if (blocks.overflow()) overflow_bytes = std::max<size_t>(overflow_bytes, blocks.count * blocks.scratch_bytes);
    }
    for (const ir::Launch& launch : plan_.launches) {
      for (const int id : launch.buffers) {
        const ir::Buffer& buffer = plan_.buffers[id];
        const bool is_input = buffer.home == ir::Buffer::Home::kInput;
        if (is_input && arguments[buffer.index].data == nullptr) {
          addresses_[id] = const_cast<void*>(inputs[buffer.index]);
          if (reinterpret_cast<uintptr_t>(addresses_[id]) % ir::kWidestAccess != 0)
            throw Unsupported("an input is not aligned to {} bytes", ir::kWidestAccess);
        } else if (buffer.literal) {
          addresses_[id] = code_.literal_on(device_, plan_, id);
        } else if ((is_input || buffer.is_prefilled()) && offsets.try_emplace(id, staged.size()).second) {
          const size_t bytes = size(buffer.elements) * size_of(buffer.type);
          staged.resize(staged.size() + aligned(bytes));
          if (is_input) std::copy_n(static_cast<const char*>(inputs[buffer.index]), bytes, staged.data() + offsets[id]);
          prefill(buffer, symbols_, staged.data() + offsets[id]);
        }
      }
    }
    const std::vector<size_t> slots = slot_offsets(plan_, symbols_);
    const size_t bytes = staged.size() + slots.back() + overflow_bytes;
    Memory arena = bytes == 0 ? nullptr : device_.allocate(bytes);
    for (int id = 0; const ir::Buffer& buffer : plan_.buffers) {
      if (buffer.home == ir::Buffer::Home::kTemporary && !buffer.literal)
        offsets.try_emplace(id, staged.size() + slots[buffer.index]);
      ++id;
    }
    for (const auto& [id, offset] : offsets) addresses_[id] = arena.get() + offset;
    overflow_ = arena.get() + staged.size() + slots.back();
    device_.stream.upload(arena.get(), std::move(staged));
    return arena;
  }

  void launch(const GpuCode::Batch& batch) const {
    std::vector<int64_t> words;
    std::vector<int64_t> addresses;
    int64_t blocks = 0;
    for (size_t at = batch.first; at < batch.first + batch.count; ++at) {
      const ir::Launch& launch = plan_.launches[at];
      words.insert(words.end(), {blocks += blocks_[at].count, std::ssize(addresses)});
      for (const int id : launch.buffers) addresses.push_back(reinterpret_cast<intptr_t>(addresses_[id]));
      if (!launch.kernel.scratch_bytes.empty())
        addresses.push_back(blocks_[at].overflow() ? reinterpret_cast<intptr_t>(overflow_) : 0);
    }
    ensure(blocks <= INT32_MAX, "a kernel has {} blocks", blocks);
    words.insert(words.end(), addresses.begin(), addresses.end());
    words.insert(words.end(), symbols_.begin(), symbols_.end());
    words.push_back(0);  // A kernel with no symbols still has room for one.
    const Blocks& first = blocks_[batch.first];
    const cuda::Geometry geometry{static_cast<unsigned>(blocks),
                                  static_cast<unsigned>(ir::threads_per_block(plan_.launches[batch.first].kernel)),
                                  static_cast<unsigned>(first.overflow() ? 0 : first.scratch_bytes)};
    device_.stream.launch(batch.function, geometry, words);
  }

  const GpuCode& code_;
  const ir::Plan& plan_;
  const Gpu& device_;
  const Dims& symbols_;
  std::vector<void*> addresses_;
  std::vector<Blocks> blocks_;
  char* overflow_ = nullptr;
};

}  // namespace

void run_on_gpu(const Executable& executable, const Gpu& device, std::span<const ir::Argument> arguments,
                std::span<const void* const> addresses, const Dims& symbols, OutputAllocator& caller) {
  GpuRun(executable, device, symbols).run(arguments, addresses, caller);
}

}  // namespace xlalite::runtime
