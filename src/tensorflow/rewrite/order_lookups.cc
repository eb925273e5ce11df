#include "ops/core/table.h"
#include "tensorflow/control.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {

void keep_lookups_in_order(tf::Graph& graph, tf::FunctionLibraryDefinition& library) {
  constexpr const char* kIsPreserved = "_grappler_do_not_remove";
  const auto is_pooling = [](const tf::NodeDef& node) { return node.op().starts_with("SparseSegment"); };
  const auto is_write = [](const tf::NodeDef& node) {
    const ops::OpRule* rule = ops::rule_for(node.op());
    return rule != nullptr && rule->writes;
  };
  bool has_write = false;
  std::map<std::string, tf::FunctionDef> pooling_functions;
  for (const tf::Node* node : graph.op_nodes()) {
    has_write |= is_write(node->def());
    for_each_inner_function(node->def(), library, [&](const tf::FunctionDef& function) {
      has_write = has_write || std::ranges::any_of(function.node_def(), is_write);
      if (std::ranges::any_of(function.node_def(), is_pooling))
        pooling_functions.try_emplace(function.signature().name(), function);
    });
  }
  if (!has_write) return;
  for (auto& [name, function] : pooling_functions) {
    for (tf::NodeDef& node : *function.mutable_node_def()) {
      // A mark on the gather would work too, but an unused one would then run, and could fail.
      if (node.op() == "Unique" || node.op() == "UniqueV2") (*node.mutable_attr())[kIsPreserved].set_b(true);
    }
    replace_function(library, function);
  }
}

}  // namespace xlalite::plugin
