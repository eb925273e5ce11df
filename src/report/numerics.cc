#include "report/numerics.h"

#include <cmath>

#include "report/debug_files.h"

namespace xlalite::runtime {
namespace {

std::string tensor_name(const Cluster& cluster, std::string_view op, int64_t index) {
  for (const graph::Node& node : cluster.function().nodes) {
    if (node.op == op && node.attribute<int64_t>("index") == index) return node.attribute<std::string>("tensor");
  }
  return "";
}

void check_numerics(const Cluster& cluster, std::string_view op, std::span<const ops::Argument> tensors) {
  for (int64_t index = 0; index < std::ssize(tensors); ++index) {
    const ops::Argument& tensor = tensors[index];
    for (int64_t at = 0, count = is_float(tensor.type) ? element_count(tensor.dims) : 0; at < count; ++at) {
      const double value = tensor.at(at).as_double();
      if (std::isfinite(value)) continue;
      throw InvalidInput("{} {} of {}, the tensor {}, holds {}", op == "_Arg" ? "input" : "output", index,
                         cluster.name(), tensor_name(cluster, op, index), std::isnan(value) ? "NaN" : "Inf");
    }
  }
}

}  // namespace

void inspect_inputs(const Cluster& cluster, std::span<const ops::Argument> inputs) {
  if (cluster.flags().check_cluster_input_numerics) check_numerics(cluster, "_Arg", inputs);
}

void inspect_outputs(const Cluster& cluster, std::span<const ops::Argument> outputs) {
  for (int64_t index = 0; index < std::ssize(outputs) && cluster.flags().print_cluster_outputs; ++index) {
    const auto& [type, dims, data, same_as] = outputs[index];
    if (type == DType::kOpaque) continue;
    warn(text("output {} of {}: {} = {}", index, cluster.name(), tensor_name(cluster, "_Retval", index),
              Literal(type, {dims.begin(), dims.end()}, data)));
  }
  if (cluster.flags().check_cluster_output_numerics) check_numerics(cluster, "_Retval", outputs);
}

}  // namespace xlalite::runtime
