#include "replay/op_by_op.h"

#include <algorithm>

#include "bridge/encapsulate.h"
#include "replay/first_gpu.h"

namespace xlalite::replay {

OpByOp::OpByOp(const graph::Graph& function, const gpu::Target& target) : target_(target) {
  std::vector<std::vector<int>> singles;
  for (int id = 0; id < function.size(); ++id) {
    const std::string& op = function[id].op;
    if (op != "_Arg" && op != "_Retval" && op != "Const") singles.push_back({id});
  }
  module_ = bridge::encapsulate(function, singles, [](const std::string& name) { return name; });
  for (const auto& [name, single] : module_.functions) segments_.try_emplace(name, single, false, false);
}

void OpByOp::run(const runtime::Host& host, std::span<const runtime::Value> arguments) {
  const runtime::ThreadPool pool;
  runtime::Team team(pool);
  runtime::Call call{.host = host, .team = team};
  call.on_miss = [&](runtime::Segment& segment, std::span<const ops::Argument> own) {
    segment.compile(ops::examples_of(own), {.lower = {}, .compile = {.gpu = target_}, .on_ready = [](auto&, bool) {}});
    if (const auto failure = segment.failure_for(own)) throw Unsupported("{}", failure->message);
    return true;
  };
  std::vector<std::vector<runtime::Value>> values;
  for (const graph::Node& node : module_.main.nodes) {
    std::vector<runtime::Value> inputs;
    for (const auto [from, index] : node.inputs) inputs.push_back(values[from][index]);
    std::vector<runtime::Value>& outputs = values.emplace_back(node.outputs.size());
    if (node.op == "_Arg") outputs[0] = arguments[node.attribute<int64_t>("index")];
    if (!segments_.contains(node.op)) continue;
    if (const auto known = sizes_.find(&node); known != sizes_.end()) {
      outputs = known->second;
      continue;
    }
    runtime::SegmentRun(segments_.at(node.op), call).run(inputs, outputs, true);
    const auto may_set_sizes = [](const runtime::Value& value) {
      return value.type == DType::kI32 && element_count(value.dims) <= ops::kMostHostElements;
    };
    if (outputs.empty() || !std::ranges::all_of(outputs, may_set_sizes)) continue;
    std::ranges::transform(outputs, outputs.begin(), downloaded);
    sizes_[&node] = outputs;
  }
}

}  // namespace xlalite::replay
