// Sizes that a program finds while it runs.
#pragma once

#include "ir/index.h"

namespace xlalite::ir {

struct NewSizes {
  // Gives the symbols their values in order. `read` is for the first one, if that has no entry in `values`. Returns
  // the place of the first limit that is negative then. A limit that overflows counts as negative.
  std::optional<size_t> apply(std::span<int64_t> all_symbols, int64_t read) const;

  Indices symbols = {};
  Indices values = {};  // Of the last symbols. Each may use those before it.
  Indices limits = {};
};

}  // namespace xlalite::ir
