#include "runtime/placement.h"

#include <algorithm>
#include <cstring>

#include "runtime/pool.h"

namespace xlalite::runtime {

std::vector<size_t> slot_offsets(const ir::Plan& plan, const Dims& symbols) {
  std::vector<size_t> offsets = {0};
  for (const ir::Indices& sharers : plan.slots) {
    size_t most = 0;
    for (const ir::Index& bytes : sharers) most = std::max(most, aligned(evaluate(bytes, symbols)));
    offsets.push_back(offsets.back() + most);
  }
  return offsets;
}

void prefill(const ir::Buffer& buffer, const Dims& symbols, void* address) {
  char* data = static_cast<char*>(address);
  if (buffer.literal && data != buffer.literal->bytes().data()) std::ranges::copy(buffer.literal->bytes(), data);
  for (const ir::Index& element : buffer.sizes) {
    const int64_t value = evaluate(element, symbols);
    std::memcpy(data, &value, size_of(buffer.type));
    data += size_of(buffer.type);
  }
}

void place_outputs(const ir::Plan& plan, const Dims& symbols, OutputAllocator& caller, std::span<void*> addresses) {
  // The plan numbers its buffers in the order of the outputs, so one that comes again has a number that was met.
  int next = 0;
  std::vector<int> first_outputs;  // By buffer.
  for (int output = 0; output < std::ssize(plan.outputs); ++output) {
    const int id = plan.outputs[output];
    const ir::Buffer& buffer = plan.buffers[id];
    if (buffer.home == ir::Buffer::Home::kInput) {
      caller.share_input(output, buffer.index);
    } else if (id < next) {
      for (int earlier = first_outputs.empty() ? 0 : first_outputs.back(); std::ssize(first_outputs) <= id; ++earlier) {
        if (plan.outputs[earlier] == std::ssize(first_outputs)) first_outputs.push_back(earlier);
      }
      caller.share_output(output, first_outputs[id]);
    } else if (buffer.is_prefilled()) {
      prefill(buffer, symbols, addresses[id] = caller.allocate_on_cpu(output, buffer.type));
    } else {
      addresses[id] = buffer.overwrites < 0 ? nullptr : caller.overwrite(output, buffer.type, buffer.overwrites);
      if (addresses[id] == nullptr) addresses[id] = caller.allocate(output, buffer.type);
    }
    next = std::max(next, id + 1);
  }
}

}  // namespace xlalite::runtime
