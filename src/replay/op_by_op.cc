#include "replay/op_by_op.h"

#include <algorithm>

#include "bridge/encapsulate.h"
#include "bridge/variables.h"
#include "replay/first_gpu.h"

namespace xlalite::replay {

OpByOp::OpByOp(const graph::Graph& function, const runtime::cuda::Target& target, jit::Context& context)
    : backend_(target), context_(context) {
  std::vector<std::vector<int>> singles;
  for (int id = 0; id < function.size(); ++id) {
    const std::string& op = function[id].op;
    if (op != "_Arg" && op != "_Retval" && op != "Const") singles.push_back({id});
  }
  module_ = bridge::encapsulate(function, singles, [](const std::string& name) { return name; });
  for (const auto& [name, single] : module_.functions) {
    segments_[name] = {static_cast<int>(programs_.size()), !bridge::written_arguments(single).empty()};
    programs_.emplace_back(compiler::SegmentSource{single});
  }
}

const runtime::CompiledProgram* OpByOp::find(int segment, std::span<const ir::Argument> arguments, Dims& symbols) {
  jit::SegmentPrograms& programs = programs_[segment];
  if (const runtime::CompiledProgram* program = programs.find(arguments, symbols)) return program;
  programs.compile(ir::examples_of(arguments), {.compile = {backend_}, .memory = &context_.programs});
  if (const auto failure = programs.failure_for(arguments)) throw Unsupported("{}", failure->message);
  return programs.find(arguments, symbols);
}

std::vector<runtime::Value> OpByOp::run(runtime::CallInputs& call_inputs, std::span<const runtime::Value> arguments) {
  const runtime::ThreadPool pool;
  runtime::Team team(pool);
  std::deque<runtime::Variable> none;
  runtime::Call call{call_inputs, team, weights_, *this, none};
  std::vector<std::vector<runtime::Value>> values;
  std::vector<runtime::Value> results;
  for (const graph::Node& node : module_.main.nodes) {
    std::vector<runtime::Value> inputs;
    for (const auto [from, index] : node.inputs) inputs.push_back(values[from][index]);
    std::vector<runtime::Value>& outputs = values.emplace_back(node.outputs.size());
    if (node.op == "_Arg") outputs[0] = arguments[node.attribute<int64_t>("index")];
    if (node.op == "_Retval") {
      const auto place = static_cast<size_t>(node.attribute<int64_t>("index"));
      results.resize(std::max(results.size(), place + 1));
      results[place] = inputs[0];
    }
    if (!segments_.contains(node.op)) continue;
    if (const auto known = sizes_.find(&node); known != sizes_.end()) {
      outputs = known->second;
      continue;
    }
    runtime::SegmentRun(segments_.at(node.op), call).run(inputs, outputs);
    const auto may_set_sizes = [](const runtime::Value& value) {
      return value.type == DType::kI32 && element_count(value.dims) <= ir::kMostSizeElements;
    };
    if (outputs.empty() || !std::ranges::all_of(outputs, may_set_sizes)) continue;
    std::ranges::transform(outputs, outputs.begin(), downloaded);
    sizes_[&node] = outputs;
  }
  return results;
}

}  // namespace xlalite::replay
