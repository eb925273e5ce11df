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
  std::vector<int> written;         // The arguments whose new values are the last outputs.
};

struct Program : Signature {
  enum class Source : uint8_t { kCompiler, kDisk, kMemory };

  Executable executable;
  Source source = Source::kCompiler;
  int number = 0;  // Among the programs of its cluster.
};

}  // namespace xlalite::runtime
