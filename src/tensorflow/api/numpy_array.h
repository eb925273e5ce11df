#pragma once

#include <cstdint>

namespace xlalite::plugin {

// The start of an array object, which NumPy's ABI fixes.
struct NumpyArray {
  static constexpr int kIsDense = 1;
  static constexpr int kOwnsData = 4;
  static constexpr int kIsAligned = 0x100;  // To its elements.

  intptr_t references;
  const void* type;
  const void* data;
  int rank;
  const int64_t* dims;
  const void* strides;
  const void* base;
  void* element_type;
  int flags;
};

}  // namespace xlalite::plugin
