// What a cluster keeps of TensorFlow's graph.
#pragma once

#include "ops/core/host_calls.h"
#include "tensorflow/convert.h"

namespace xlalite::plugin {

struct Origins : ops::HostShapes {
  struct HostNode {
    const tf::Node* node;
    ops::HostKernel kind;
    std::string path;  // As TensorFlow would name it after inlining.
    std::string reason;
    bool meets_rare_values;
  };

  // Gives each node that a kernel may run its id. Each use of a function has nodes of its own, as it has in TensorFlow.
  void number_host_calls(graph::Graph& function, const std::string& prefix = "");
  std::optional<std::vector<ir::Shape>> of_results(int id, std::span<const Operand> operands,
                                                   std::span<const int> readers) const override;

  tf::FunctionLibraryDefinition library{tf::OpRegistry::Global()};
  int graph_version = 0;
  std::unique_ptr<tf::Graph> graph;
  FunctionBodies bodies;
  std::vector<HostNode> host_nodes;
  bool has_usual_host_calls = false;  // Those that are not only for rare values.
};

}  // namespace xlalite::plugin
