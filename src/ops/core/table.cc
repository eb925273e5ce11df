#include "ops/core/table.h"

#include <algorithm>

namespace xlalite::ops {
namespace {

// TensorFlow's kernels reject these attributes, whatever the op.
std::string refuse_bad_attributes(const graph::Node& node) {
  const auto is_wide = [](int64_t number) { return number < INT32_MIN || number > INT32_MAX; };
  for (const auto& [key, value] : node.attributes) {
    if (key.starts_with('_') || key == "shape") continue;
    const auto* number = std::get_if<int64_t>(&value);
    const auto* numbers = std::get_if<Dims>(&value);
    if ((number != nullptr && is_wide(*number)) || (numbers != nullptr && std::ranges::any_of(*numbers, is_wide)))
      return text("its attribute {} does not fit 32 bits", key);
  }
  const auto policy = node.attribute<std::string>("bad_indices_policy", "");
  const bool is_known = policy.empty() || policy == "DEFAULT" || policy == "ERROR" || policy == "IGNORE";
  return is_known ? "" : text("its policy for bad indices, '{}', is unknown", policy);
}

}  // namespace

std::span<const CategoryName> category_names() {
  static constexpr CategoryName kNames[] = {
      {"PW", kPointwise},
      {"RED", kReduction},
      {"PWRED", kPointwiseReduction},
      {"REDUCEWINDOW", kWindow},
      {"REDUCEWINDOWPW", kWindowPointwise},
      {"BN", kBatchNorm},
      {"SORT", kSort},
      {"MISC", kMisc},
      {"FUSIBLE", kNoCategory - 1},
  };
  return kNames;
}

const std::vector<const OpRule*>& all_rules() {
  static const auto* const kRules = [] {
    auto* rules = new std::vector<const OpRule*>;
    for (const std::span<const OpRule> family : {
             activation_ops(),
             arithmetic_ops(),
             batch_norm_ops(),
             block_ops(),
             cast_ops(),
             colour_ops(),
             complex_ops(),
             convolution_ops(),
             convolution_gradient_ops(),
             einsum_ops(),
             control_flow_ops(),
             fourier_ops(),
             fused_product_ops(),
             gather_ops(),
             gradient_ops(),
             grappler_ops(),
             image_ops(),
             join_ops(),
             linear_algebra_ops(),
             local_response_ops(),
             logic_ops(),
             math_ops(),
             matrix_ops(),
             optimizer_ops(),
             pad_ops(),
             pooling_ops(),
             pooling_gradient_ops(),
             product_ops(),
             quantisation_ops(),
             ragged_ops(),
             random_ops(),
             reduction_ops(),
             resize_gradient_ops(),
             scan_ops(),
             scatter_ops(),
             selection_ops(),
             shape_ops(),
             size_math_ops(),
             slice_ops(),
             softmax_ops(),
             sort_ops(),
             sparse_segment_ops(),
             sparse_tensor_ops(),
             spread_ops(),
             suppression_ops(),
             tridiagonal_ops(),
             variable_ops(),
             warp_ops(),
         }) {
      for (const OpRule& rule : family) rules->push_back(&rule);
    }
    std::ranges::sort(*rules, {}, &OpRule::name);
    return rules;
  }();
  return *kRules;
}

const OpRule* rule_for(std::string_view op) {
  const auto found = std::ranges::lower_bound(all_rules(), op, {}, &OpRule::name);
  return found != all_rules().end() && (*found)->name == op ? *found : nullptr;
}

const OpRule* rule_of(const graph::Node& node) {
  static constexpr OpRule kHostCall = {.name = "", .categories = kNoCategory, .work = Work::kControlFlow};
  return is_host_call(node) ? &kHostCall : rule_for(node.op);
}

std::optional<ComplexRule> complex_rule_for(std::string_view op) {
  if (const OpRule* rule = rule_for(op); rule != nullptr && rule->takes_complex)
    return ComplexRule{rule->name, rule->lower};
  const auto found = std::ranges::find(complex_rules(), op, &ComplexRule::name);
  return found == complex_rules().end() ? std::nullopt : std::optional(*found);
}

bool has_complex_values(const graph::Graph& graph, const graph::Node& node) {
  return std::ranges::any_of(node.outputs, is_complex, &graph::ValueType::type) ||
         std::ranges::any_of(node.inputs, [&](graph::Port input) { return is_complex(graph[input].type); });
}

bool runs_as_step(const graph::Node& node) {
  const OpRule* rule = rule_of(node);
  if (rule != nullptr && rule->work == Work::kControlFlow) return true;
  const auto kind = node.outputs.empty() ? graph::ValueType::Kind::kTensor : node.outputs[0].kind;
  if (node.op == "Identity") return kind == graph::ValueType::Kind::kVariant || kind == graph::ValueType::Kind::kHandle;
  return kind == graph::ValueType::Kind::kVariant && (node.op == "AddN" || node.op == "ZerosLike");
}

bool finds_sizes(const graph::Node& node) { return node.attribute<std::string>(kHostReason, "") == kFindsSizes; }

bool meets_rare_values(const graph::Node& node) {
  const OpRule* rule = rule_of(node);
  return rule != nullptr && rule->meets_rare_values != nullptr && rule->meets_rare_values(node);
}

std::string refusal_of(const graph::Graph& graph, int id) {
  const graph::Node& node = graph[id];
  const OpRule* rule = rule_of(node);
  if (rule == nullptr) return "the op is not supported";
  if (node.attributes.contains(kHostRefusal)) return node.attribute<std::string>(kHostRefusal);
  if (is_host_call(node)) return "";
  if (has_complex_values(graph, node) && !runs_as_step(node) && !complex_rule_for(node.op))
    return "the op is not supported for complex numbers";
  if (rule->lower == nullptr && complex_rule_for(node.op) && !has_complex_values(graph, node))
    return "the op is not supported for real numbers";
  std::vector<const graph::ValueType*> values;
  for (int place = 0; const graph::Port input : node.inputs) {
    const bool is_quantised = place == 0 && node.attributes.contains(kStoredType);
    if (!rule->handles.contains(place++, node.inputs.size()) && !is_quantised) values.push_back(&graph[input]);
  }
  for (const graph::ValueType& output : node.outputs) values.push_back(&output);
  for (const graph::ValueType* value : values) {
    if (value->kind == graph::ValueType::Kind::kReference) return "it reads a reference variable";
    if (value->kind != graph::ValueType::Kind::kTensor && runs_as_step(node)) continue;
    const bool only_passes_it_on = !node.functions.empty() || node.op == "Assert";
    if (value->type == DType::kOpaque && !only_passes_it_on) return "it has a tensor that is no number or boolean";
  }
  if (const auto type = node.attributes.find("T"); type != node.attributes.end() && !runs_as_step(node) &&
                                                   std::holds_alternative<DType>(type->second) &&
                                                   !rule->types.contains(part_type(std::get<DType>(type->second)))) {
    return text("the op is not supported for {}", node.attribute<DType>("T"));
  }
  if (std::string reason = refuse_bad_attributes(node); !reason.empty()) return reason;
  if (std::string reason = rule->refusal == nullptr ? "" : rule->refusal(node); !reason.empty()) return reason;
  return rule->finds_sizes ? kFindsSizes : "";
}

}  // namespace xlalite::ops
