// Sets of named atoms, each with a number. Equal numbers mean equal sets, so analyses compare them at no cost.
#pragma once

#include <map>
#include <vector>

#include "base/hash.h"

namespace xlalite::bridge {

class AtomSets {
 public:
  using Id = int;
  static constexpr Id kEmpty = 0;

  AtomSets() { of({}); }

  template <typename... Parts>
  int atom(const Parts&... name) {
    return atoms_.try_emplace(Hash::of(name...), atoms_.size()).first->second;
  }
  template <typename... Parts>
  Id with(Id set, const Parts&... name) {
    return unite(set, of({atom(name...)}));
  }

  Id of(const std::vector<int>& sorted_atoms);
  // A large union becomes one atom that stands for it. That keeps the time linear, and only makes more sets unequal.
  Id unite(Id a, Id b);
  const std::vector<int>& atoms(Id set) const { return *sets_[set]; }

 private:
  HashMap<int> atoms_;
  std::map<std::vector<int>, Id> ids_;
  std::vector<const std::vector<int>*> sets_;
  std::map<std::pair<Id, Id>, Id> unions_;
};

}  // namespace xlalite::bridge
