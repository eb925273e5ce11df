// A yardstick: a function with no loops, with a program of its own for each op.
#pragma once

#include <map>

#include "gpu/backend.h"
#include "jit/context.h"
#include "jit/segment_programs.h"
#include "runtime/call.h"

namespace xlalite::replay {

class OpByOp : private runtime::ProgramSource {
 public:
  OpByOp(const graph::Graph& function, const runtime::cuda::Target& target, jit::Context& context);

  // Returns the results. The first run compiles. Throws Unsupported if an op does not.
  std::vector<runtime::Value> run(runtime::CallInputs& call_inputs, std::span<const runtime::Value> arguments);

 private:
  const runtime::CompiledProgram* find(int segment, std::span<const ir::Argument> arguments, Dims& symbols) override;

  graph::Module module_;
  std::map<std::string, runtime::Segment> segments_;
  std::deque<jit::SegmentPrograms> programs_;
  runtime::WeightStore weights_;
  // Small int32 results, from the first run. TensorFlow computes those on the CPU.
  std::map<const graph::Node*, std::vector<runtime::Value>> sizes_;
  gpu::Backend backend_;
  jit::Context& context_;  // Equal ops share a program through it.
};

}  // namespace xlalite::replay
