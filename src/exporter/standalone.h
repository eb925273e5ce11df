// Makes a function fit to run with no TensorFlow.
#pragma once

#include "exporter/export.h"

namespace xlalite::exporter {

// Drops what only TensorFlow's messages need, and the weights that nothing reads. Each node gets its whole path as its
// name. Throws NeedsTensorFlow with all the ops that are not compiled.
void make_standalone(Request& request);

}  // namespace xlalite::exporter
