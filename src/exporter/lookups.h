// Makes each lookup in a table a served op, and each table's size a constant.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// What a table holds at the export. Its strings are ids.
struct LookupTable {
  int argument = -1;        // Of the function, if that takes its handle.
  std::string shared_name;  // Or else that of the op which makes the handle, as in TensorFlow 1.
  ir::Argument keys;        // A vector of int64.
  ir::Argument values;
};

// Rewrites the ops on the tables, also inside loops and branches. A table's handle becomes an int64 scalar that nothing
// reads, so that loops and branches can still pass it on.
//
//   table = _Arg() : handle;  y = LookupTableFindV2(table, keys, default);  n = LookupTableSizeV2(table)
// becomes, for int64 keys and a table of 3 entries,
//   table = _Arg() : i64[];   y = _Served(keys, default);                   n = Const() {value = i64[] {3}}
void serve_lookups(graph::Graph& function, std::span<const LookupTable> tables, ServedOps& served);

}  // namespace xlalite::exporter
