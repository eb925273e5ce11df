#include "compiler/compile.h"

#include "base/phases.h"
#include "compiler/segments.h"
#include "ops/control/lower.h"
#include "plan/commits.h"

namespace xlalite::compiler {
namespace {

// Each value of a loop may stay in the memory that it came in.
std::vector<ir::Alias> carried_by(const graph::Graph& function) {
  std::vector<ir::Alias> aliases;
  for (const int id : border_of(function, "_Retval"))
    aliases.push_back({static_cast<int>(aliases.size()), function[id].inputs.at(0).index});
  return aliases;
}

}  // namespace

Hash SegmentSource::hash() const {
  return Hash::of(graph::hash_of_work(function), is_part, is_in_loop, is_loop, is_for_rare_values);
}

runtime::CompiledProgram compile(const SegmentSource& source, ops::Assumptions& assumptions, const Options& options) {
  PhaseClock::begin("lower");
  const ir::Machine& machine = options.backend.machine();
  ops::Lowered lowered =
      ops::lower(source.has_control_flow ? for_one_program(source.function) : source.function, assumptions,
                 {.fold_constants = options.folds_constants,
                  .is_for_gpu = machine.is_gpu,
                  .is_resumable = source.is_loop,
                  .host_shapes = options.host_shapes,
                  .is_standalone = options.is_standalone,
                  .is_part = source.is_part,
                  .is_for_rare_values = source.is_for_rare_values,
                  .blockers = options.blockers});
  if (options.blockers != nullptr && !options.blockers->empty()) throw Unsupported("{}", options.blockers->front());
  runtime::Signature signature{assumptions.guards(), std::move(lowered.output_shapes), std::move(lowered.output_types),
                               std::move(lowered.written), std::move(lowered.perhaps_sparse)};
  CodeOptions code{.on_stage = options.on_stage,
                   .is_in_loop = source.is_in_loop,
                   .rounds_products = options.rounds_products,
                   .may_limit_sizes = assumptions.generality() != ops::Generality::kAnySizes};
  // Each variable's new value may take the place of its old one.
  for (auto output = static_cast<int>(signature.output_shapes.size() - signature.written.size() -
                                      signature.perhaps_sparse.size());
       const int input : signature.written)
    code.alias_requests.push_back({output++, input});
  if (source.is_loop) std::ranges::copy(carried_by(source.function), std::back_inserter(code.alias_requests));
  runtime::Executable executable;
  try {
    executable = options.backend.compile(lowered.program, code);
  } catch (const plan::CopiesToWrite&) {
    if (!options.is_standalone) throw;
    code.alias_requests.clear();  // With no fallback, a copy is better than no program.
    executable = options.backend.compile(lowered.program, code);
  }
  for (const ir::Index& limit : executable.layout.plan.size_limits)
    signature.guards.conditions.push_back({ir::Guards::Condition::Kind::kNonNegative, limit});
  return {std::move(signature), std::move(executable)};
}

}  // namespace xlalite::compiler
