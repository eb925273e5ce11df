// The last step before code generation.
#pragma once

#include "ir/plan.h"
#include "schedule/schedule.h"

namespace xlalite::plan {

// Scheduling or printing that many takes some ten times as long as starting a thread.
inline constexpr size_t kLaunchesForAThread = 8;

ir::Plan make_plan(std::vector<schedule::Fusion> fusions, const ir::Graph& graph, const ir::Machine& machine,
                   std::span<const ir::Alias> alias_requests,
                   const std::function<schedule::Scheduled(const schedule::Fusion&)>& schedule_fusion);
// With the fusions and the schedules for a CPU.
ir::Plan make_plan(const ir::Graph& graph, const ir::Machine& machine, std::span<const ir::Alias> alias_requests = {});

ir::Buffer buffer_for(const ir::Tensor& tensor, bool is_output);

std::string failure_of(const ir::Tensor& check);
double typical_cycles(const ir::Launch& launch);

}  // namespace xlalite::plan
