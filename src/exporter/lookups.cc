#include "exporter/lookups.h"

#include <algorithm>

#include "bridge/variables.h"

namespace xlalite::exporter {
namespace {

using graph::Graph;
using graph::Node;
using graph::Port;

// From the place of an argument to that of its table.
using TablesOfArguments = std::map<int64_t, int64_t>;

// On a node whose first input is a table: that one's place.
constexpr char kTable[] = "_table";

class LookupServer {
 public:
  LookupServer(std::span<const LookupTable> tables, ServedOps& served) : tables_(tables), served_(served) {}

  void run(Graph& function, const TablesOfArguments& arguments) {
    std::map<Port, int64_t> handles;
    for (int id = 0; id < function.size(); ++id) {
      for (Port port{id, 0}; port.index < std::ssize(function[id].outputs); ++port.index) {
        if (function[port].kind != graph::ValueType::Kind::kHandle) continue;
        if (const auto table = table_from(function[bridge::origin_of(function, port).node], arguments))
          handles[port] = *table;
      }
    }
    for (Node& node : function.nodes) {
      TablesOfArguments passed;
      for (int64_t place = -bridge::first_passed_input(node); const Port input : node.inputs) {
        if (const auto found = handles.find(input); found != handles.end()) passed[place] = found->second;
        ++place;
      }
      if (node.functions.empty() && passed.contains(0)) node.attributes[kTable] = passed.at(0);
      if (!passed.contains(0) && (node.op == "LookupTableFindV2" || node.op == "LookupTableSizeV2"))
        node.attributes[ops::kHostReason] = std::string("its table is not initialised, or is no plain one of scalars");
      edit_functions(node, [&](Graph& inner) { run(inner, passed); });
    }
    for (const auto& [port, table] : handles) function.nodes[port.node].outputs[port.index] = {DType::kI64, Dims()};
    edit_nodes(function, served_, [&](NodeEditor& edit) { return results_of(edit); });
  }

 private:
  std::optional<int64_t> table_from(const Node& source, const TablesOfArguments& arguments) const {
    if (source.op == "_Arg") {
      const auto found = arguments.find(source.attribute<int64_t>("index"));
      return found == arguments.end() ? std::nullopt : std::optional(found->second);
    }
    const auto name = source.op == "HashTableV2" ? source.attribute<std::string>("shared_name", "") : "";
    const auto found = std::ranges::find(tables_, name, &LookupTable::shared_name);
    return name.empty() || found == tables_.end() ? std::nullopt : std::optional(found - tables_.begin());
  }

  std::optional<Ports> results_of(NodeEditor& edit) const {
    const Node& node = edit.node();
    if (node.op == "HashTableV2") {
      if (!table_from(node, {})) throw InvalidInput("the table {} is not initialised", node.name);
      return Ports{edit.integer(DType::kI64, 0)};
    }
    if (!node.attributes.contains(kTable)) return std::nullopt;
    const auto place = node.attribute<int64_t>(kTable);
    const LookupTable& table = tables_[place];
    if (node.op == "LookupTableSizeV2") return Ports{edit.integer(DType::kI64, element_count(table.keys.dims))};
    if (node.op != "LookupTableFindV2") return std::nullopt;
    if (edit.output_type() != table.values.type)
      throw InvalidInput("{} looks for {} in a table of {}", node.name, edit.output_type(), table.values.type);
    return Ports{edit.serve({model::ServedOp::Kind::kFind, table.values.type, {place}},
                            {edit.cast(edit.input(1), DType::kI64), edit.input(2)})};
  }

  std::span<const LookupTable> tables_;
  ServedOps& served_;
};

}  // namespace

void serve_lookups(Graph& function, std::span<const LookupTable> tables, ServedOps& served) {
  TablesOfArguments arguments;
  for (int64_t place = 0; const LookupTable& table : tables) arguments[table.argument] = place++;
  LookupServer(tables, served).run(function, arguments);
}

}  // namespace xlalite::exporter
