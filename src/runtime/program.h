// The code of a segment for the calls that pass its guards.
#pragma once

#include "ir/guards.h"
#include "runtime/executable.h"

namespace xlalite::runtime {

// What a program takes and gives.
struct Signature {
  ops::Guards guards;
  std::vector<ir::Shape> output_shapes;
  std::vector<int> written;              // The arguments whose new values are the last outputs.
  std::vector<Dims> fixed_dims;          // Of the outputs, unless the guards have symbols.
  std::vector<passes::Overwrite> feeds;  // Of its native loop.
};

// Each variable's new value may take the place of its old one.
inline std::vector<passes::Overwrite> overwrites_of(size_t outputs, const std::vector<int>& written) {
  std::vector<passes::Overwrite> overwrites;
  for (auto output = static_cast<int>(outputs - written.size()); const int input : written)
    overwrites.push_back({output++, input});
  return overwrites;
}

struct Program : Signature {
  Executable executable;
  int number = 0;  // Among the programs of its cluster.
};

}  // namespace xlalite::runtime
