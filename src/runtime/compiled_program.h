// The code of a segment for the calls that pass its guards.
#pragma once

#include "ir/guards.h"
#include "runtime/executable.h"

namespace xlalite::runtime {

// What a program takes and gives.
struct Signature {
  ir::Guards guards;
  std::vector<ir::Shape> output_shapes;
  std::vector<DType> output_types;  // A complex one is stored as pairs of parts.
  std::vector<int> written;         // The arguments whose new values follow the results.
  // The variables for which a bool follows those. It tells whether a sparse op has used the variable.
  std::vector<int> perhaps_sparse = {};
};

struct CompiledProgram : Signature {
  enum class Source : uint8_t { kCompiler, kDisk, kMemory };

  Executable executable;
  Source source = Source::kCompiler;
  int number = 0;  // Among the programs of its cluster.
};

}  // namespace xlalite::runtime
