#include "ir/new_sizes.h"

#include "ir/overflow.h"

namespace xlalite::ir {

std::optional<size_t> NewSizes::apply(std::span<int64_t> all_symbols, int64_t read) const {
  const size_t first_computed = symbols.size() - values.size();
  for (size_t at = 0; at < symbols.size(); ++at)
    all_symbols[symbols[at].as_atom()->id] =
        at < first_computed ? read : evaluate(values[at - first_computed], all_symbols);
  for (size_t at = 0; at < limits.size(); ++at) {
    try {
      if (evaluate(limits[at], all_symbols) < 0) return at;
    } catch (const Overflow&) {
      return at;
    }
  }
  return std::nullopt;
}

}  // namespace xlalite::ir
