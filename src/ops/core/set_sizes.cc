#include "ops/core/set_sizes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace xlalite::ops {

void SetSizes::add_symbol(int id) {
  ids_.insert(id);
  numbers_[id] = next_variable++;
}

bool SetSizes::occur_from(const ir::Index& index, int first) const {
  bool occurs = false;
  for_each_atom(index, [&](const ir::Atom& atom) {
    occurs |= atom.is_symbol() && ids_.contains(atom.id) && numbers_.at(atom.id) >= first;
  });
  return occurs;
}

bool SetSizes::changes_from(const ir::Tensor& tensor, int first) const {
  return std::ranges::any_of(ir::tensors_in_order({{tensor}, {}}), [&](const ir::Tensor& part) {
    bool changes = part->kind == ir::TensorKind::kInput && part->id >= first;
    if (ids_.empty()) return changes;
    for_each_symbol(*part,
                    [&](const ir::Atom& atom) { changes |= ids_.contains(atom.id) && numbers_.at(atom.id) >= first; });
    return changes;
  });
}

void SetSizes::read(const ir::Index& symbol, const ir::Tensor& variable) {
  ensure(pending_.sizes.symbols.empty(), "a set reads a variable for another symbol than its first");
  pending_.source = variable;
  pending_.sizes.symbols = {symbol};
}

void SetSizes::set(const ir::Index& symbol, const ir::Index& value) {
  pending_.sizes.symbols.push_back(symbol);
  pending_.sizes.values.push_back(value);
}

void SetSizes::limit(const ir::Index& index, const std::string& failure) {
  if (is_limited(index)) return;
  scopes_.back().limits.insert(index.hash());
  pending_.sizes.limits.push_back(index);
  pending_.failures.push_back(failure);
}

void SetSizes::flush(ir::Statements& statements) {
  if (!pending_.sizes.symbols.empty() || !pending_.sizes.limits.empty())
    statements.push_back({std::exchange(pending_, {})});
}

bool SetSizes::is_limited(const ir::Index& index) const {
  return std::ranges::any_of(scopes_, [&](const Scope& scope) { return scope.limits.contains(index.hash()); });
}

std::optional<ir::Index> SetSizes::recall(const Hash& key) const {
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.values.find(key); found != scope.values.end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace xlalite::ops
