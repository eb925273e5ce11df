#include "compiler/repeated_keys.h"

#include <set>

#include "ops/control/node_order.h"
#include "ops/core/table.h"

namespace xlalite::compiler {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;

// Whether the node gives those rows of its first input that its second names.
bool gathers_rows(const Graph& graph, const Node& node) {
  if (node.op != "Gather" && node.op != "GatherV2" && node.op != "ResourceGather") return false;
  if (node.attribute<int64_t>("batch_dims", 0) != 0) return false;
  if (node.op != "GatherV2") return true;
  const Node& axis = graph[node.inputs.at(2).node];
  if (axis.op != "Const" || !axis.attributes.contains("value")) return false;
  const auto value = axis.attribute<Literal>("value");
  return value.size() == 1 && value.at(0).as_int() == 0;
}

bool pools_rows(const Node& node) {
  return node.op.starts_with("SparseSegment") && node.op.find("Grad") == std::string::npos;
}

// Returns the Unique whose number of distinct keys shows in this value, or -1. Those values are its two results, and
// the rows that are gathered with the first.
int unique_behind(const Graph& graph, Port value) {
  const Node& node = graph[value.node];
  if (node.op == "Unique") return value.node;
  if (!gathers_rows(graph, node)) return -1;
  const Port keys = node.inputs.at(1);
  return graph[keys.node].op == "Unique" && keys.index == 0 ? keys.node : -1;
}

// Whether the node's result is the same if that input comes from a Unique that keeps the repeats.
bool ignores_repeats(const Graph& graph, const Node& node, size_t place, int unique) {
  if (node.inputs[place] == Port{unique, 0}) return place == 1 && gathers_rows(graph, node);
  if (place > 1 || (!gathers_rows(graph, node) && !pools_rows(node))) return false;
  const Port rows = node.inputs.at(0);
  return rows.node != unique && unique_behind(graph, rows) == unique && node.inputs.at(1) == Port{unique, 1};
}

}  // namespace

void keep_repeated_keys(Graph& function) {
  std::set<int> needed;
  std::vector<int> statements_before(function.size());
  for (int statements = 0; const int id : ops::order_of(function)) {
    const Node& node = function[id];
    statements_before[id] = statements;
    for (size_t place = 0; place < node.inputs.size(); ++place) {
      const Port input = node.inputs[place];
      const int unique = unique_behind(function, input);
      if (unique < 0) continue;
      // Rows that outlast a statement are stored, and would take memory for each repeat.
      const bool stores_rows = input.node != unique && statements_before[input.node] != statements;
      if (stores_rows || !ignores_repeats(function, node, place, unique)) needed.insert(unique);
    }
    statements += ops::begins_a_statement(node) ? 1 : 0;
  }
  for (int id = 0; id < function.size(); ++id) {
    if (function[id].op == "Unique" && !needed.contains(id)) function.nodes[id].attributes[ops::kKeepsRepeats] = true;
  }
}

}  // namespace xlalite::compiler
