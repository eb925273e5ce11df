// Where the buffers of a plan lie in one run, on any device.
#pragma once

#include <functional>

#include "runtime/weight_cache.h"

namespace xlalite::runtime {

// Owns the inputs and the results. `output` is a place in the graph's list of outputs.
class OutputAllocator {
 public:
  virtual ~OutputAllocator() = default;
  virtual Hold hold_input(int /*input*/) { return nullptr; }
  // The same, but the promise ends with the call of the cluster.
  virtual Hold hold_input_for_call(int /*input*/) { return nullptr; }
  // Comes before any output is placed, if the program has set their sizes.
  virtual void note_symbols(const Dims& /*symbols*/) {}
  // Where the kernels run.
  virtual void* allocate(int output, DType type) = 0;
  virtual void* allocate_on_cpu(int output, DType type) { return allocate(output, type); }
  // The memory of the input, if the output may have it.
  virtual void* overwrite(int /*output*/, DType /*type*/, int /*input*/) { return nullptr; }
  // Comes after the checks, and before the first kernel that overwrites.
  virtual void commit() {}
  // The output has the elements of an input, or of an earlier output, in their order.
  virtual void share_input(int output, int input) = 0;
  virtual void share_output(int output, int earlier) = 0;

  // `buffers` are those of its operands and then of its results. False if it fails.
  virtual bool call_host(const ir::HostCall& /*call*/, std::span<void* const> /*buffers*/, const Dims& /*symbols*/) {
    return false;
  }
  // The host calls so far will not be asked for again.
  virtual void commit_host_calls() {}

  // If so, each kernel runs by itself, through `watch`.
  virtual bool is_watching() const { return false; }
  virtual void watch(size_t /*kernel*/, const std::function<void()>& launch) { launch(); }
  virtual bool is_cancelled() const { return false; }
  // As in runtime/turns.h. Loops ask now and then.
  virtual bool wants_turn(int64_t /*iterations*/) { return false; }
  virtual bool is_turn_overdue() const { return false; }
};

// Where each slot starts in the arena, and last where that ends.
std::vector<size_t> slot_offsets(const ir::Plan& plan, const Dims& symbols);

// Does nothing unless the buffer is prefilled.
void prefill(const ir::Buffer& buffer, const Dims& symbols, void* address);

// Gets the memory of each output from the caller, and fills those that are prefilled.
void place_outputs(const ir::Plan& plan, const Dims& symbols, OutputAllocator& caller, std::span<void*> addresses);

}  // namespace xlalite::runtime
