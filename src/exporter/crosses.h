// Writes the hashed cross of sparse and dense matrices as ops that an export can run. Each row gets one hash for each
// way to take a feature from every matrix, and the last matrix runs fastest.
#pragma once

#include "exporter/node_editor.h"

namespace xlalite::exporter {

// Returns the indices, the values and the shape that replace a node of the op SparseCross. Returns nothing if the node
// does not hash.
//
//   y = SparseCross(a, b) {hashed_output = true, num_buckets = 100}
// becomes, where `row` and `in_row` give the place of each cross, and `mix` stands for the ops of MurmurHash64A,
//   hash = mix(mix(hash_key, Gather(features_of_a, ...)), Gather(features_of_b, ...))
//   y:0 = Pack(row, in_row);  y:1 = Cast(FloorMod(hash, 100));  y:2 = Pack(rows, width)
std::optional<Ports> hashed_cross(NodeEditor& edit);

}  // namespace xlalite::exporter
