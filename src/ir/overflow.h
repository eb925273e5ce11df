// The error of size arithmetic that leaves 64 bits.
#pragma once

#include "base/error.h"

namespace xlalite::ir {

class Overflow : public Unsupported {
  using Unsupported::Unsupported;
};

}  // namespace xlalite::ir
