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
// Costs are estimated for the example, so each size must be positive there.
constexpr int64_t kExampleOfEmptySize = 16;

size_t count_terms(const Index& index) { return index.terms().size() + (index.constant_term() != 0 ? 1 : 0); }

}  // namespace

void Assumptions::begin(bool is_for_gpu, bool is_standalone) {
  is_for_gpu_ = is_for_gpu;
  is_standalone_ = is_standalone;
  guards_ = {.symbols = std::move(guards_.symbols)};
  sets_ = SetSizes(input_count());
  recorded_ = {};
  names_.clear();
  broadcast_parts_.clear();
  used_ids_ = 0;
}

ir::Shape Assumptions::input_shape(int input, const std::optional<Dims>& declared) {
  const Dims& dims = examples_[input].dims;
  Dims& guarded = guards_.shapes.emplace_back(dims);
  guards_.types.push_back(input_type(input));
  guards_.same_as.push_back(input_same_as(input));
  const bool may_be_empty = generality_ == Generality::kAnySizes && !is_for_gpu_;
  ir::Shape shape;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const bool is_declared = declared && declared->size() == dims.size() && (*declared)[axis] == dims[axis];
    const bool is_open = generality_ != Generality::kFixedSizes && !is_declared && dims[axis] > 0;
    if (is_open) guarded[axis] = may_be_empty ? ir::Guards::kAnyCount : ir::Guards::kAnySize;
    shape.push_back(is_open ? symbol({.input = input, .is_element = false, .place = axis}, dims[axis]) : dims[axis]);
  }
  return shape;
}

Index Assumptions::input_element(int input, int64_t offset) {
  const std::optional<Literal>& values = examples_[input].values;
  if (!values) throw Unsupported("a rank, an axis or a count comes from data");
  const int64_t value = values->at(offset).as_int();
  if (is_standalone_) return value;
  const Index element = symbol({.input = input, .is_element = true, .place = static_cast<int>(offset)}, value);
  return generality_ == Generality::kFixedSizes ? pin(element) : element;
}

Index Assumptions::last_input_element(int input) {
  const int64_t value = examples_[input].at(element_count(examples_[input].dims) - 1).as_int();
  if (is_standalone_) return value;
  const Index element = symbol({.input = input, .is_element = true, .place = ir::Guards::Source::kLastElement}, value);
  return generality_ == Generality::kFixedSizes ? pin(element) : element;
}

bool Assumptions::leaves_to_run_time(const Index& index) const {
  return !index.is_constant() && (generality_ == Generality::kAnySizes || sets_.occur_in(index));
}

bool Assumptions::specializes(const Index& index) const { return is_for_gpu_ || !leaves_to_run_time(index); }

bool Assumptions::proves(const Index& index) const {
  return ir::is_non_negative(index) || recorded_.contains(Hash::of(Kind::kNonNegative, index)) ||
         sets_.is_limited(index);
}

bool Assumptions::assume(Kind kind, const Index& a, const Index& b) {
  const Index index = a - b;
  const bool is_equality = kind == Kind::kZero;
  const auto ask = [&] { return is_equality ? are_equal(a, b) : is_non_negative(index); };
  if (specializes(index)) return ask();
  if (proves(-index - 1) || (is_equality && proves(index - 1))) return false;
  if (is_equality ? recorded_.contains(Hash::of(kind, index)) : proves(index)) return true;
  // A guard would refuse the calls that never reach a body.
  if (sets_.is_in_body() || sets_.occur_in(index)) {
    const std::string failure = op_ + ": the sizes do not fit this op";
    sets_.limit(index, failure);
    if (is_equality) sets_.limit(-index, failure);
    return true;
  }
  if (!is_standalone_) return ask();
  record(kind, index, op_);
  if (is_equality) unify(a, b, op_);
  return true;
}

bool Assumptions::decide(Kind kind, const Index& index, bool in_example) {
  if (sets_.occur_in(index)) throw Unsupported("it must know a size that comes from data, or that changes in a loop");
  if (!is_standalone_ || specializes(index)) return in_example;
  const Hash question = Hash::of(kind, index);
  const auto found = std::ranges::find(decisions_, question, &Decision::question);
  return found != decisions_.end() ? found->answer : decisions_.emplace_back(question, in_example, op_).answer;
}

bool Assumptions::is_non_negative(const Index& index) {
  if (!specializes(index) && (proves(index) || proves(-index - 1))) return proves(index);
  const bool answer = decide(Kind::kNonNegative, index, example(index) >= 0);
  record(Kind::kNonNegative, answer ? index : -index - 1);
  return answer;
}

bool Assumptions::are_equal(const Index& a, const Index& b) {
  if (!specializes(a - b)) {
    if (proves(a - b - 1) || proves(b - a - 1)) return false;
    if (resolved(a - b) == 0) return true;
  }
  const bool answer = decide(Kind::kZero, a - b, example(a) == example(b));
  record(answer ? Kind::kZero : Kind::kNonZero, a - b);
  if (answer) unify(a, b, "");
  return answer;
}

// An answer is a guard on the whole call, which would also hold for a body that never runs.
bool Assumptions::is_unusual_case(const Index& index) {
  if (sets_.is_in_body() || sets_.occur_in(index)) return false;
  if (unusual_questions_.size() < most_unusual_questions_) unusual_questions_.insert(index.hash());
  if (!unusual_questions_.contains(index.hash()) || !is_non_negative(index)) return false;
  return has_unusual_case_ = true;
}

bool Assumptions::are_equal_shapes(const ir::Shape& a, const ir::Shape& b) {
  return std::ranges::equal(a, b, [&](const Index& x, const Index& y) { return are_equal(x, y); });
}

int64_t Assumptions::pin(const Index& index) {
  if (sets_.occur_in(index)) throw Unsupported("a rank, an axis or a count comes from data, or changes in a loop");
  if (is_standalone_ && !specializes(index)) {
    if (const Index known = resolved(index); known.is_constant()) return known.constant_term();
    throw Unsupported("it needs code of its own for each value of an open size, so fix that size in the signature");
  }
  const int64_t value = example(index);
  are_equal(index, value);
  return value;
}

Index Assumptions::choose(const Index& test, const Index& a, const Index& b) {
  if (specializes(test) || proves(test) || proves(-test - 1)) return is_non_negative(test) ? a : b;
  return shortened(b + (a - b) * step_at_zero(test));
}

Index Assumptions::clamp(const Index& index, const Index& low, const Index& high) {
  if (leaves_to_run_time(index - low) || leaves_to_run_time(high - index)) return shortened(min(max(index, low), high));
  if (!is_non_negative(index - low)) return low;
  return is_non_negative(high - index) ? index : high;
}

Index Assumptions::has_elements(const ir::Shape& shape) const {
  Index all = 1;
  for (const Index& size : shape) {
    if (size.is_constant() || (!specializes(size) && !proves(size - 1))) all = min(all, size);
  }
  return all;
}

std::optional<Index> Assumptions::dimension(const Index& size) {
  const bool is_like_example = example(size) >= 1;
  if (!specializes(size) && (is_like_example || is_standalone_ || sets_.occur_in(size))) {
    if (!assume_non_negative(size)) return std::nullopt;
    return is_like_example ? size : defined(size, Atom::Kind::kCount);
  }
  if (!is_non_negative(size - 1)) return is_non_negative(size) ? std::optional(Index(0)) : std::nullopt;
  const Atom* atom = size.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::kInteger && !is_defined(*atom))
    has_learned_ |= positive_.insert(atom->id).second;
  return size;
}

Index Assumptions::shortened(const Index& index) {
  if (index.atom_count() <= kMostAtomsOfSize) return index;
  if (specializes(index) && ir::is_non_negative(index - 1)) return defined(index, Atom::Kind::kSize);
  return defined(index, ir::is_non_negative(index) && example(index) >= 1 ? Atom::Kind::kCount : Atom::Kind::kInteger);
}

ir::Shape Assumptions::shortened(ir::Shape shape) {
  double terms = 1;
  for (const Index& size : shape) terms *= static_cast<double>(count_terms(size));
  for (Index& size : shape) {
    if (size.atom_count() <= kMostAtomsOfSize && (terms <= kMostTermsOfShape || count_terms(size) <= 1)) continue;
    if (!specializes(size)) {
      size = defined(size, Atom::Kind::kCount);
    } else if (is_non_negative(size - 1)) {
      size = defined(size, Atom::Kind::kSize);
    }
  }
  return shape;
}

int Assumptions::unused_symbol() {
  if (used_ids_ == own_ids_.size()) {
    own_ids_.push_back(static_cast<int>(guards_.symbols.size()));
    guards_.symbols.push_back({.input = ir::Guards::Source::kNoInput, .is_element = false, .place = 0});
  }
  return own_ids_[used_ids_++];
}

Index Assumptions::new_set_symbol(Atom::Kind kind, int64_t example) {
  if (is_for_gpu_) throw Unsupported("a size comes from data, or changes in a loop");
  const int id = unused_symbol();
  sets_.add_symbol(id);
  return symbol_index(kind, id, kind == Atom::Kind::kCount && example < 1 ? kExampleOfEmptySize : example);
}

Index Assumptions::defined(const Index& value, Atom::Kind kind) {
  const Hash key = Hash::of(value, kind);
  const int64_t in_example = example(value);
  if (sets_.occur_in(value)) {
    if (const std::optional<Index> known = sets_.recall(key)) return *known;
    const Index symbol = new_set_symbol(kind, in_example);
    sets_.set(symbol, value);
    sets_.remember(key, symbol);
    return symbol;
  }
  if (const auto found = names_.find(key); found != names_.end()) return found->second;
  const int id = guards_.definitions.emplace_back(unused_symbol(), value).symbol;
  return names_[key] =
             symbol_index(kind, id, kind == Atom::Kind::kCount && in_example < 1 ? kExampleOfEmptySize : in_example);
}

// Nothing is learned about such a symbol, since it stands for another size in the next lowering.
bool Assumptions::is_defined(const Atom& atom) const {
  return atom.is_symbol() && guards_.symbols[atom.id].input == ir::Guards::Source::kNoInput;
}

// A size that is left to run time is named by the sizes that meet in it, so that their order does not matter.
Index Assumptions::broadcast_size(const Index& a, const Index& b) {
  if (a == 1 || b == 1 || a == b) return a == 1 ? b : a;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (!leaves_to_run_time(a) && !leaves_to_run_time(b)) return example(b) > example(a) ? b : a;
  if (specializes(a) && specializes(b)) return max(a, b);
  std::map<Hash, Index> parts;
  for (const Index& size : {a, b}) {
    const auto found = broadcast_parts_.find(size.hash());
    for (const Index& part : found == broadcast_parts_.end() ? ir::Indices{size} : found->second)
      parts[part.hash()] = part;
  }
  ir::Indices sorted;
  Index greatest = 0;
  for (const auto& [hash, part] : parts) greatest = max(greatest, sorted.emplace_back(part));
  const Index size = defined(greatest * has_elements(sorted), Atom::Kind::kCount);
  broadcast_parts_[size.hash()] = std::move(sorted);
  return size;
}

std::optional<Index> Assumptions::broadcast_stride(const Index& from, const Index& to) {
  if (from == to || from == 1) return from == 1 ? 0 : 1;
  if (from.is_constant() || (!leaves_to_run_time(from - to) && example(from) == example(to)))
    return assume_equal(to, from) ? std::optional(Index(1)) : std::nullopt;
  if (assume_equal((from - 1) * (from - to), 0)) return min(from - 1, 1);
  if (specializes(to)) are_equal(to, 1);  // In such a call, `broadcast_size` would have chosen the other size.
  return std::nullopt;
}

Index Assumptions::symbol(const ir::Guards::Source& source, int64_t example) {
  const auto [entry, is_new] =
      symbol_ids_.try_emplace(Hash::of(source.input, source.is_element, source.place), guards_.symbols.size());
  const int id = entry->second;
  if (is_new) guards_.symbols.push_back(source);
  const bool may_be_empty = generality_ == Generality::kAnySizes && !is_for_gpu_;
  const Atom::Kind of_size = may_be_empty ? Atom::Kind::kCount : Atom::Kind::kSize;
  const Index raw = symbol_index(source.is_element ? Atom::Kind::kInteger : of_size, id, example);
  const Index known = resolved(raw);
  // What earlier lowerings showed must be guarded again, in terms that take nothing for granted.
  const auto bare = [](const ir::AtomPtr& atom) { return Index::integer_symbol(atom->id, atom->example); };
  ir::Rewriter as_integers({.leaf = bare});
  record(Kind::kZero, as_integers(raw) - as_integers(known), equal_to_.contains(id) ? equal_to_.at(id).failure : "");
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
      Index& value = found->second.value;
      value = resolved(value);
      if (value.atom_count() <= kMostAtomsOfSize) return value;
      equal_to_.erase(found);
    }
    return positive_.contains(atom->id) ? Index::size_symbol(atom->id, atom->example) : Index(atom);
  };
  return ir::Rewriter({.leaf = leaf})(index);
}

// With one name for equal sizes, the passes see that two loops are the same.
void Assumptions::unify(const Index& a, const Index& b, const std::string& failure) {
  if (generality_ != Generality::kFixedSizes && !rename(resolved(b), resolved(a), failure))
    rename(resolved(a), resolved(b), failure);
}

bool Assumptions::rename(const Index& symbol, const Index& value, const std::string& failure) {
  const Atom* atom = symbol.as_atom();
  if (atom == nullptr || !atom->is_symbol() || is_defined(*atom)) return false;
  bool is_usable = value.is_constant() || example(value) >= 1 || atom->kind == Atom::Kind::kInteger;
  for_each_atom(value, [&](const Atom& part) {
    if (part.is_symbol() && (part.kind > atom->kind || is_defined(part) || part.id == atom->id)) is_usable = false;
  });
  if (!is_usable) return false;
  equal_to_[atom->id] = {value, failure};
  return has_learned_ = true;
}

void Assumptions::record(Kind kind, const Index& index, const std::string& failure) {
  if (index.is_constant() || (kind == Kind::kNonNegative && ir::is_non_negative(index))) return;
  if (recorded_.insert(Hash::of(kind, index))) guards_.conditions.push_back({kind, index, failure});
}

}  // namespace xlalite::ops
