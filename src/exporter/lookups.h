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

// A handle of one of the tables becomes an int64 scalar that nothing reads, so loops and branches can pass it on.
void serve_lookups(graph::Graph& function, std::span<const LookupTable> tables, ServedOps& served);

}  // namespace xlalite::exporter
