#include "report/numerics.h"

#include <cmath>

#include "base/log.h"

namespace xlalite::report {
namespace {

std::string tensor_name(const graph::Graph& function, std::string_view border, int64_t index) {
  for (const graph::Node& node : function.nodes) {
    if (node.op == border && node.attribute<int64_t>("index") == index) return node.attribute<std::string>("tensor");
  }
  return "";
}

}  // namespace

void check_numerics(std::string_view cluster, const graph::Graph& function, std::string_view border,
                    std::span<const ir::Argument> tensors) {
  for (int64_t index = 0; index < std::ssize(tensors); ++index) {
    const ir::Argument& tensor = tensors[index];
    for (int64_t at = 0, count = is_float(tensor.type) ? element_count(tensor.dims) : 0; at < count; ++at) {
      const double value = tensor.at(at).as_double();
      if (std::isfinite(value)) continue;
      throw InvalidInput("{} {} of {}, the tensor {}, holds {}", border == "_Arg" ? "input" : "output", index, cluster,
                         tensor_name(function, border, index), std::isnan(value) ? "NaN" : "Inf");
    }
  }
}

void print_outputs(std::string_view cluster, const graph::Graph& function, std::span<const ir::Argument> outputs) {
  for (int64_t index = 0; index < std::ssize(outputs); ++index) {
    const auto& [type, dims, data, same_as] = outputs[index];
    if (!is_real(type)) continue;
    warn(text("output {} of {}: {} = {}", index, cluster, tensor_name(function, "_Retval", index),
              Literal(type, {dims.begin(), dims.end()}, data)));
  }
}

}  // namespace xlalite::report
