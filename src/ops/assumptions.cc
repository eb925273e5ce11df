#include "ops/assumptions.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ops {

using ir::Atom;
using ir::Index;

bool Assumptions::restart() {
  if (!std::exchange(has_learned_, false)) return false;
  guards_.shapes.clear();
  guards_.types.clear();
  guards_.same_as.clear();
  guards_.conditions.clear();
  recorded_.clear();
  return true;
}

ir::Shape Assumptions::input_shape(int input, const std::optional<Dims>& declared) {
  const Dims& dims = examples_[input].dims;
  Dims& guarded = guards_.shapes.emplace_back(dims);
  guards_.types.push_back(input_type(input));
  guards_.same_as.push_back(input_same_as(input));
  ir::Shape shape;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const bool is_declared = declared && declared->size() == dims.size() && (*declared)[axis] == dims[axis];
    const bool is_open = generality_ != Generality::kFixedSizes && !is_declared && dims[axis] > 0;
    if (is_open) guarded[axis] = Guards::kAnySize;
    shape.push_back(is_open ? symbol({input, false, axis}, dims[axis]) : dims[axis]);
  }
  return shape;
}

Index Assumptions::input_element(int input, int64_t offset) {
  const std::optional<Literal>& values = examples_[input].values;
  if (!values) throw Unsupported("a size comes from a tensor of more than {} elements", kMostHostElements);
  const Index element = symbol({input, true, static_cast<int>(offset)}, values->at(offset).as_int());
  return generality_ == Generality::kFixedSizes ? pin(element) : element;
}

Index Assumptions::last_input_element(int input) {
  const Index element = symbol({input, true, Guards::Source::kLastElement},
                               examples_[input].at(element_count(examples_[input].dims) - 1).as_int());
  return generality_ == Generality::kFixedSizes ? pin(element) : element;
}

bool Assumptions::is_non_negative(const Index& index) {
  const bool answer = example(index) >= 0;
  record(Kind::kNonNegative, answer ? index : -index - 1);
  return answer;
}

bool Assumptions::are_equal(const Index& a, const Index& b) {
  const bool answer = example(a) == example(b);
  record(answer ? Kind::kZero : Kind::kNonZero, a - b);
  if (answer && generality_ != Generality::kFixedSizes && !unify(resolved(b), resolved(a))) {
    unify(resolved(a), resolved(b));
  }
  return answer;
}

int64_t Assumptions::pin(const Index& index) {
  const int64_t value = example(index);
  are_equal(index, value);
  return value;
}

std::optional<Index> Assumptions::dimension(const Index& size) {
  if (!is_non_negative(size - 1)) return is_non_negative(size) ? std::optional(Index(0)) : std::nullopt;
  const Atom* atom = size.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::kInteger) has_learned_ |= positive_.insert(atom->id).second;
  return size;
}

Index Assumptions::clamp(const Index& index, const Index& low, const Index& high) {
  if (generality_ == Generality::kAnySizes) return min(max(index, low), high);
  if (!is_non_negative(index - low)) return low;
  return is_non_negative(high - index) ? index : high;
}

Index Assumptions::broadcast_size(const Index& a, const Index& b) const {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (generality_ == Generality::kAnySizes) return max(a, b);
  return example(b) > example(a) ? b : a;
}

std::optional<Index> Assumptions::broadcast_stride(const Index& from, const Index& to) {
  if (from == to || from == 1) return from == 1 ? 0 : 1;
  if (from.is_constant() || (generality_ != Generality::kAnySizes && example(from) == example(to))) {
    return are_equal(to, from) ? std::optional(Index(1)) : std::nullopt;
  }
  return are_equal((from - 1) * (from - to), 0) ? std::optional(min(from - 1, 1)) : std::nullopt;
}

Index Assumptions::symbol(const Guards::Source& source, int64_t example) {
  std::vector<Guards::Source>& sources = guards_.symbols;
  const auto id = static_cast<int>(std::ranges::find(sources, source) - sources.begin());
  if (id == std::ssize(sources)) sources.push_back(source);
  const Index raw = source.is_element ? Index::integer_symbol(id, example) : Index::size_symbol(id, example);
  const Index known = resolved(raw);
  // What earlier lowerings showed must be guarded again, in terms that take nothing for granted.
  const auto bare = [](const ir::AtomPtr& atom) { return Index::integer_symbol(atom->id, atom->example); };
  ir::Rewriter as_integers({.leaf = bare});
  record(Kind::kZero, as_integers(raw) - as_integers(known));
  for_each_atom(known, [&](const Atom& atom) {
    if (positive_.contains(atom.id) && atom.is_symbol()) {
      record(Kind::kNonNegative, Index::integer_symbol(atom.id, atom.example) - 1);
    }
  });
  return known;
}

Index Assumptions::resolved(const Index& index) const {
  const auto leaf = [&](const ir::AtomPtr& atom) {
    if (const auto found = equal_to_.find(atom->id); found != equal_to_.end()) return resolved(found->second);
    return positive_.contains(atom->id) ? Index::size_symbol(atom->id, atom->example) : Index(atom);
  };
  return ir::Rewriter({.leaf = leaf})(index);
}

// With one name for equal sizes, the passes see that two loops are the same.
bool Assumptions::unify(const Index& symbol, const Index& value) {
  const Atom* atom = symbol.as_atom();
  if (atom == nullptr || !atom->is_symbol()) return false;
  bool is_usable = true;
  for_each_atom(value, [&](const Atom& part) {
    const bool loses_range = part.kind == Atom::Kind::kInteger && atom->kind == Atom::Kind::kSize;
    if (loses_range || (part.is_symbol() && part.id == atom->id)) is_usable = false;
  });
  if (!is_usable) return false;
  equal_to_[atom->id] = value;
  return has_learned_ = true;
}

void Assumptions::record(Kind kind, const Index& index) {
  if (index.is_constant() || (kind == Kind::kNonNegative && ir::is_non_negative(index))) return;
  if (recorded_.insert(Hash::of(kind, index)).second) guards_.conditions.push_back({kind, index});
}

}  // namespace xlalite::ops
