// The ops that need the bytes of a string: hashes, crosses, and a few that make strings.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// Nothing unless the node is one of those, with attributes that an export takes.
std::optional<Ports> string_op_results(NodeEditor& edit, model::Strings& strings);

}  // namespace xlalite::exporter
