// Finds each Unique that only spares a lookup its repeated keys, as that of tf.nn.embedding_lookup_sparse does.
#pragma once

#include "graph/graph.h"

namespace xlalite::compiler {

// Marks each such Unique, which is then lowered to its operand and the numbers 0, 1, 2 and so on. The lookup gives the
// same rows. A kernel reads them straight from the table, and finding the repeats would take longer than that.
//
//   u = Unique(keys);                         rows = Gather(table, u:0);  y = SparseSegmentSum(rows, u:1, ids)
// becomes, if nothing else reads `u` or `rows`,
//   u = Unique(keys) {keeps_repeats = true};  rows = Gather(table, u:0);  y = SparseSegmentSum(rows, u:1, ids)
void keep_repeated_keys(graph::Graph& function);

}  // namespace xlalite::compiler
