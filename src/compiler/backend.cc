#include "compiler/backend.h"

#include "base/checkpoint.h"
#include "base/denormals.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "report/describe.h"

namespace xlalite::compiler {

runtime::Executable Backend::compile(const ir::Program& program, const CodeOptions& options) const {
  const FlushDenormals flush;  // Constants fold as they would at run time.
  const rewrite::Trace trace = [&](std::string_view pass, const ir::Graph& after) {
    Supervision::look_now();
    if (options.on_stage) options.on_stage(pass, to_text(after));
  };
  if (options.on_stage) options.on_stage("lower", to_text(program));
  if (!program.statements.empty()) verify(program);
  runtime::Executable executable = generate(program, options, trace);
  runtime::ProgramLayout& layout = executable.layout;
  for (ir::Launch& launch : layout.plan.launches) {
    layout.descriptions.push_back(report::describe(launch, layout.plan));
    launch.kernel.grid.clear();
    launch.kernel.body.clear();
  }
  if (!layout.plan.control.empty())
    layout.descriptions.emplace_back("all iterations and branches, with the small kernels inside them");
  return executable;
}

}  // namespace xlalite::compiler
