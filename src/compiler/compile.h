// From a segment's graph to a program.
#pragma once

#include "compiler/backend.h"
#include "graph/graph.h"
#include "ops/core/assumptions.h"
#include "ops/core/host_calls.h"
#include "runtime/compiled_program.h"

namespace xlalite::compiler {

struct SegmentSource {
  Hash hash() const;

  graph::Graph function;
  bool is_part = false;  // The cluster has more than this.
  bool is_in_loop = false;
  bool is_loop = false;             // Its function is one loop, which commits.
  bool has_control_flow = false;    // If it cannot be compiled, the runtime does that, around smaller segments.
  int parent = -1;                  // The segment whose program would do the work of this one too.
  bool is_for_rare_values = false;  // See ops/core/host_calls.h.
};

struct Options {
  const Backend& backend;
  bool folds_constants = true;
  bool rounds_products = false;  // As in ir::Machine.
  StageObserver on_stage = nullptr;
  const ops::HostShapes* host_shapes = nullptr;
  // As in ops::LowerOptions.
  bool is_standalone = false;
  std::vector<std::string>* blockers = nullptr;
};

// Throws Error. The guards of `assumptions` then pass the calls that would fail in the same way.
runtime::CompiledProgram compile(const SegmentSource& source, ops::Assumptions& assumptions, const Options& options);

}  // namespace xlalite::compiler
