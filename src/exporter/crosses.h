// The hashed cross of sparse and dense matrices, as ops that an export can run. Each row gets one hash for each way to
// take a feature from every matrix, and the last matrix runs fastest.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// For a node of the op SparseCross. Nothing unless it hashes.
std::optional<Ports> hashed_cross(NodeEditor& edit);

}  // namespace xlalite::exporter
