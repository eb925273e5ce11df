#include "compiler/compile.h"

#include <algorithm>

#include "ops/core/lower.h"
#include "schedule/cost.h"

namespace xlalite::compiler {

Hash SegmentSource::hash() const {
  Hash hash = Hash::of(graph::hash_of(function), is_part, is_in_loop, carry ? carry->condition : -1);
  for (const auto& [output, input] : carry.value_or(plan::Carry()).feeds) hash.add(Hash::of(output, input));
  return hash;
}

runtime::Program compile(const SegmentSource& source, ops::Assumptions& assumptions, const Options& options) {
  const ir::Machine& machine = options.backend.machine();
  ops::Lowered lowered = ops::lower(source.function, assumptions,
                                    {.fold_constants = options.folds_constants, .is_for_gpu = machine.is_gpu});
  if (options.must_gain && schedule::expected_gain(lowered.graph, machine.costs) < 0)
    throw Unsupported("TensorFlow is likely to be faster");
  runtime::Signature signature{assumptions.guards(), std::move(lowered.output_shapes), std::move(lowered.written)};
  CodeOptions code{.on_stage = options.on_stage, .is_in_loop = source.is_in_loop};
  // Each variable's new value may take the place of its old one.
  for (auto output = static_cast<int>(signature.output_shapes.size() - signature.written.size());
       const int input : signature.written)
    code.alias_requests.push_back({output++, input});
  if (const std::optional<plan::Carry>& carry = source.carry) {
    signature.feeds = carry->feeds;
    std::ranges::copy(code.alias_requests, std::back_inserter(signature.feeds));
    // Only the runtime tests guards, so none may look at an element that changes.
    const auto changes = [&](const ir::Guards::Source& symbol) {
      return symbol.is_element && std::ranges::count(signature.feeds, symbol.input, &ir::Alias::input) > 0;
    };
    if (std::ranges::none_of(signature.guards.symbols, changes) && signature.output_shapes[carry->condition].empty())
      code.carry = {signature.feeds, carry->condition};
  }
  runtime::Executable executable = options.backend.compile(lowered.graph, code);
  for (const ir::Index& limit : executable.layout.plan.size_limits)
    signature.guards.conditions.push_back({ir::Guards::Condition::Kind::kNonNegative, limit});
  return {std::move(signature), std::move(executable)};
}

}  // namespace xlalite::compiler
