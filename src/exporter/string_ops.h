// Rewrites the ops that need the bytes of a string: hashes, crosses, and a few that make strings.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// Returns the values that replace the outputs of such an op. Returns nothing for any other node, or if an export does
// not support the node's attributes.
//
//   y = StringToHashBucketFast(x) {num_buckets = 100}
// becomes, with a served op that takes the fingerprint of each string,
//   hashes = _Served(x) : u64;  y = Cast(FloorMod(hashes, 100)) : i64
std::optional<Ports> string_op_results(NodeEditor& edit, model::Strings& strings);

}  // namespace xlalite::exporter
