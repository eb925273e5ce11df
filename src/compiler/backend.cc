#include "compiler/backend.h"

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "ir/print.h"
#include "report/describe.h"

namespace xlalite::compiler {

runtime::Executable Backend::compile(const ir::Graph& graph, const CodeOptions& options) const {
  const FlushDenormals flush;  // Constants fold as they would at run time.
  const rewrite::Trace trace = [&](std::string_view pass, const ir::Graph& after) {
    Supervision::look_now();
    if (options.on_stage) options.on_stage(pass, to_text(after));
  };
  trace("lower", graph);
  runtime::Executable executable = generate(graph, options, trace);
  runtime::ProgramLayout& layout = executable.layout;
  for (ir::Launch& launch : layout.plan.launches) {
    layout.descriptions.push_back(report::describe(launch, layout.plan));
    launch.kernel.grid.clear();
    launch.kernel.body.clear();
  }
  if (layout.loop) layout.descriptions.emplace_back("all iterations of a loop over the other kernels");
  return executable;
}

}  // namespace xlalite::compiler
