// Makes the plan of a graph: its kernels, their order and their buffers. This is the last stage before code generation.
#pragma once

#include "ir/plan.h"
#include "schedule/schedule.h"

namespace xlalite::plan {

// Scheduling or printing this many launches takes some ten times as long as starting a thread.
inline constexpr size_t kLaunchesForAThread = 8;

// Puts the fusions in order, turns each into the launch of a kernel, and gives a buffer to each tensor that is stored.
// in_place.h and memory.h show the parts of that. For two fusions,
//
//   a = f(x); y = g(a); output y
// becomes
//   launch the kernel of f on (input 0, slot0); launch the kernel of g on (slot0, output 0)
ir::Plan make_plan(std::vector<schedule::Fusion> fusions, const ir::Graph& graph, const ir::Machine& machine,
                   std::span<const ir::Alias> alias_requests,
                   const std::function<schedule::Scheduled(const schedule::Fusion&)>& schedule_fusion);
// Does the same with the fusions and the schedules for a CPU.
ir::Plan make_plan(const ir::Graph& graph, const ir::Machine& machine, std::span<const ir::Alias> alias_requests = {});

ir::Buffer buffer_for(const ir::Tensor& tensor, bool is_output);

std::string failure_of(const ir::Tensor& check);
double typical_cycles(const ir::Launch& launch);

}  // namespace xlalite::plan
