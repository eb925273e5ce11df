#include <set>

#include "tensorflow/control.h"
#include "tensorflow/rewrite/passes.h"

namespace xlalite::plugin {
namespace {

constexpr const char* kMustCompile = "_XlaMustCompile";

// Keras asks for XLA there because TensorFlow lacks the gradients.
bool needs_xla(const std::string& function) { return function.starts_with("__inference__conv_xla_"); }

bool can_be_taken(const tf::NodeDef& call) {
  const auto function = call.attr().find("f");
  return has_mark(call, kMustCompile) && function != call.attr().end() && !needs_xla(function->second.func().name());
}

}  // namespace

void take_calls_from_xla(tf::Graph& graph, tf::FunctionLibraryDefinition& library) {
  std::set<std::string> names;
  for (tf::Node* node : graph.op_nodes()) {
    for_each_inner_function(node->def(), library,
                            [&](const tf::FunctionDef& function) { names.insert(function.signature().name()); });
    if (!can_be_taken(node->def())) continue;
    node->ClearAttr(kMustCompile);
    node->ClearAttr("_noinline");
  }
  for (const std::string& name : names) {
    if (needs_xla(name)) continue;
    tf::FunctionDef function = *library.Find(name);
    const auto unmark = [](auto& attributes) { return attributes.erase(kMustCompile) + attributes.erase("_noinline"); };
    size_t changes = function.attr().contains(kMustCompile) ? unmark(*function.mutable_attr()) : 0;
    for (tf::NodeDef& node : *function.mutable_node_def())
      changes += can_be_taken(node) ? unmark(*node.mutable_attr()) : 0;
    if (changes > 0) replace_function(library, function);
  }
}

}  // namespace xlalite::plugin
