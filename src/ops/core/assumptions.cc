#include "ops/core/assumptions.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ops {

using ir::Atom;
using ir::Index;

namespace {

// A symbol hides how a size relates to others, which costs fusion. A flattened image after strided windows has about
// 10 atoms, and its shape multiplies out to 4 terms.
constexpr size_t kMostAtomsOfSize = 32;
constexpr double kMostTermsOfShape = 128;

size_t count_terms(const Index& index) { return index.terms().size() + (index.constant_term() != 0 ? 1 : 0); }

bool is_difference(const Index& size) {
  const auto is_linear = [](const ir::Term& term) { return term.factors.size() == 1 && term.factors[0]->is_symbol(); };
  return std::ranges::all_of(size.terms(), is_linear) &&
         std::ranges::any_of(size.terms(), [](const ir::Term& term) { return term.coefficient < 0; });
}

}  // namespace

bool Assumptions::restart() {
  if (!std::exchange(has_learned_, false)) return false;
  forget_guards();
  return true;
}

void Assumptions::forget_guards() {
  guards_.shapes.clear();
  guards_.types.clear();
  guards_.same_as.clear();
  guards_.conditions.clear();
  guards_.definitions.clear();
  recorded_ = {};
  names_.clear();
  moving_.clear();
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
    if (is_open) guarded[axis] = ir::Guards::kAnySize;
    shape.push_back(is_open ? symbol({input, false, axis}, dims[axis]) : dims[axis]);
  }
  return shape;
}

Index Assumptions::open_element(int input, int64_t offset) {
  const std::optional<Literal>& values = examples_[input].values;
  if (!values) throw Unsupported("a size comes from a tensor of more than {} elements", ir::kMostHostElements);
  return symbol({input, true, static_cast<int>(offset)}, values->at(offset).as_int());
}

Index Assumptions::input_element(int input, int64_t offset) {
  const Index element = open_element(input, offset);
  return generality_ == Generality::kFixedSizes ? pin(element) : element;
}

Index Assumptions::moving_element(int input, int64_t offset) {
  const Index start = open_element(input, offset);
  if (!is_non_negative(start)) throw Unsupported("a size comes from a negative counter");
  return moving_symbol(start + 1) - 1;
}

// As a size symbol it tells the scheduler to expect more than the first iteration's value.
Index Assumptions::moving_symbol(const Index& value) {
  const Index symbol = defined(value, true);
  if (std::ranges::count(moving_, symbol) == 0) moving_.push_back(symbol);
  return symbol;
}

const Index& Assumptions::definition_of(const Index& symbol) const {
  return std::ranges::find(guards_.definitions, symbol.as_atom()->id, &ir::Guards::Definition::symbol)->value;
}

ir::Indices Assumptions::limits_of_moving_symbols() const {
  ir::Indices limits;
  for (const Index& symbol : moving_) limits.push_back(symbol - 1);
  for (const auto& [kind, index] : guards_.conditions) {
    if (!uses_any(index, moving_)) continue;
    limits.push_back(kind == Kind::kNonZero ? max(index, -index) - 1 : index);
    if (kind == Kind::kZero) limits.push_back(-index);
  }
  return limits;
}

Index Assumptions::last_input_element(int input) {
  const Index element = symbol({input, true, ir::Guards::Source::kLastElement},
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

bool Assumptions::are_equal_shapes(const ir::Shape& a, const ir::Shape& b) {
  return std::ranges::equal(a, b, [&](const Index& x, const Index& y) { return are_equal(x, y); });
}

int64_t Assumptions::pin(const Index& index) {
  if (uses_any(index, moving_)) throw Unsupported("a rank, an axis or a count changes in a loop");
  const int64_t value = example(index);
  are_equal(index, value);
  if (!index.is_constant()) pinned_.add(value);
  return value;
}

void Assumptions::note_end_of_op(std::string_view name, std::string_view type, bool has_failed) {
  if (has_failed && failed_op_.empty()) failed_op_ = text("{} ({})", name, type);
  if (pinned_ != Hash() && pinning_op_.empty()) pinning_op_ = text("{} ({})", name, type);
}

std::optional<Index> Assumptions::dimension(const Index& size) {
  if (!is_non_negative(size - 1)) return is_non_negative(size) ? std::optional(Index(0)) : std::nullopt;
  const Atom* atom = size.as_atom();
  // The rest of an axis may be short in the example, and long in most iterations.
  if (uses_any(size, moving_) && is_difference(size)) return moving_symbol(size);
  if (atom != nullptr && atom->kind == Atom::Kind::kInteger && !is_defined(*atom))
    has_learned_ |= positive_.insert(atom->id).second;
  return size;
}

Index Assumptions::clamp(const Index& index, const Index& low, const Index& high) {
  if (generality_ == Generality::kAnySizes) return min(max(index, low), high);
  if (!is_non_negative(index - low)) return low;
  return is_non_negative(high - index) ? index : high;
}

Index Assumptions::shortened(const Index& index) {
  if (index.atom_count() <= kMostAtomsOfSize) return index;
  if (uses_any(index, moving_)) throw Unsupported("a long size changes in a loop");
  if (ir::is_non_negative(index - 1)) return defined(index, true);
  return ir::is_non_negative(index) ? defined(index + 1, true) - 1 : defined(index, false);
}

ir::Shape Assumptions::shortened(ir::Shape shape) {
  double terms = 1;
  for (const Index& size : shape) terms *= static_cast<double>(count_terms(size));
  for (Index& size : shape) {
    const bool is_long = size.atom_count() > kMostAtomsOfSize || (terms > kMostTermsOfShape && count_terms(size) > 1);
    if (is_long && !uses_any(size, moving_) && is_non_negative(size - 1)) size = defined(size, true);
  }
  return shape;
}

Index Assumptions::defined(const Index& value, bool is_positive) {
  if (const auto found = names_.find(value.hash()); found != names_.end()) return found->second;
  const int64_t in_example = example(value);
  if (guards_.definitions.size() == defined_ids_.size()) {
    defined_ids_.push_back(static_cast<int>(guards_.symbols.size()));
    guards_.symbols.push_back({ir::Guards::Source::kNoInput, false, 0});
  }
  const int id = defined_ids_[guards_.definitions.size()];
  guards_.definitions.push_back({id, value});
  return names_[value.hash()] = (is_positive ? Index::size_symbol : Index::integer_symbol)(id, in_example);
}

// Nothing is learned about such a symbol, since it stands for another size after a restart.
bool Assumptions::is_defined(const Atom& atom) const {
  return atom.is_symbol() && guards_.symbols[atom.id].input == ir::Guards::Source::kNoInput;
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
  if (are_equal((from - 1) * (from - to), 0)) return min(from - 1, 1);
  are_equal(to, 1);  // In such a call, `broadcast_size` would have chosen the other size.
  return std::nullopt;
}

Index Assumptions::symbol(const ir::Guards::Source& source, int64_t example) {
  const auto [entry, is_new] =
      symbol_ids_.try_emplace(Hash::of(source.input, source.is_element, source.place), guards_.symbols.size());
  const int id = entry->second;
  if (is_new) guards_.symbols.push_back(source);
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

Index Assumptions::resolved(const Index& index) {
  const auto leaf = [&](const ir::AtomPtr& atom) {
    if (const auto found = equal_to_.find(atom->id); found != equal_to_.end()) {
      // Storing the result keeps chains of equalities short. One that has grown long is forgotten.
      found->second = resolved(found->second);
      if (found->second.atom_count() <= kMostAtomsOfSize) return found->second;
      equal_to_.erase(found);
    }
    return positive_.contains(atom->id) ? Index::size_symbol(atom->id, atom->example) : Index(atom);
  };
  return ir::Rewriter({.leaf = leaf})(index);
}

// With one name for equal sizes, the passes see that two loops are the same.
bool Assumptions::unify(const Index& symbol, const Index& value) {
  const Atom* atom = symbol.as_atom();
  if (atom == nullptr || !atom->is_symbol() || is_defined(*atom)) return false;
  bool is_usable = true;
  for_each_atom(value, [&](const Atom& part) {
    const bool loses_range = part.kind == Atom::Kind::kInteger && atom->kind == Atom::Kind::kSize;
    if (loses_range || is_defined(part) || (part.is_symbol() && part.id == atom->id)) is_usable = false;
  });
  if (!is_usable) return false;
  equal_to_[atom->id] = value;
  return has_learned_ = true;
}

void Assumptions::record(Kind kind, const Index& index) {
  if (index.is_constant() || (kind == Kind::kNonNegative && ir::is_non_negative(index))) return;
  if (recorded_.insert(Hash::of(kind, index))) guards_.conditions.push_back({kind, index});
}

}  // namespace xlalite::ops
