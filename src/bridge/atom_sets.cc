#include "bridge/atom_sets.h"

#include <algorithm>

namespace xlalite::bridge {

AtomSets::Id AtomSets::of(const std::vector<int>& sorted_atoms) {
  const auto [entry, is_new] = ids_.try_emplace(sorted_atoms, sets_.size());
  if (is_new) sets_.push_back(&entry->first);
  return entry->second;
}

AtomSets::Id AtomSets::unite(Id a, Id b) {
  if (a == b || a == kEmpty || b == kEmpty) return std::max(a, b);
  const auto [entry, is_new] = unions_.try_emplace(std::minmax(a, b));
  if (!is_new) return entry->second;
  std::vector<int> both;
  std::ranges::set_union(atoms(a), atoms(b), std::back_inserter(both));
  constexpr size_t kMostAtoms = 256;
  return entry->second = both.size() > kMostAtoms ? of({atom("union", both)}) : of(both);
}

}  // namespace xlalite::bridge
