#include "ir/index.h"

#include <algorithm>
#include <numeric>

#include "base/checkpoint.h"
#include "base/error.h"
#include "ir/expr.h"
#include "ir/overflow.h"
#include "ir/range.h"

namespace xlalite::ir {
namespace {

using Kind = Atom::Kind;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Overflow("the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Overflow("the size {} * {} overflows", a, b);
  return product;
}

int64_t compute(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::kMin) return std::min(a, b);
  if (kind == Kind::kMax) return std::max(a, b);
  b = std::max<int64_t>(b, 1);
  const bool rounded_up = a % b < 0;
  if (kind == Kind::kDiv) return a / b - (rounded_up ? 1 : 0);
  return a % b + (rounded_up ? b : 0);
}

const Hash& hash_of(const AtomPtr& atom) { return atom->hash; }

bool factors_precede(const Term& a, const Term& b) {
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, hash_of, hash_of);
}

Index intern(Atom atom) {
  atom.hash = Hash::of(atom.kind, atom.id, atom.a, atom.b);
  if (atom.is_binary()) atom.axes = atom.a.axes() | atom.b.axes();
  atom.reads_data = atom.value || atom.a.reads_data() || atom.b.reads_data();
  if (atom.value) atom.hash.add(*atom.value);
  return Index(std::make_shared<const Atom>(std::move(atom)));
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (term.coefficient == INT64_MIN || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find(term.factors, factor->hash, hash_of);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

// a == coefficient * b + rest, with as many terms as can be in the first part. Expects b > 0.
Linear split_multiples(const Index& a, const Index& b) {
  if (b.is_constant()) {
    if (b.constant_term() <= 0) throw Unsupported("a size is divided by {}", b.constant_term());
    std::vector<Term> multiples;
    for (const Term& term : a.terms()) {
      if (auto quotient = divide_term(term, Term{b.constant_term(), {}})) multiples.push_back(*std::move(quotient));
    }
    const Index quotient(compute(Kind::kDiv, a.constant_term(), b.constant_term()), std::move(multiples));
    return {quotient, a - quotient * b};
  }
  // Long division by the term of highest degree; a step counts only if it shortens the rest.
  const Term& lead = *std::ranges::max_element(b.terms(), {}, [](const Term& term) { return term.factors.size(); });
  Linear split{0, a};
  for (const Term& term : a.terms()) {
    const std::optional<Term> quotient = divide_term(term, lead);
    if (!quotient) continue;
    const Index step(0, {*quotient});
    const Index rest = split.rest - step * b;
    if (rest.terms().size() < split.rest.terms().size()) split = {split.coefficient + step, rest};
  }
  return split;
}

// a == factor * coefficient + rest with 0 <= rest < factor, for a factor > 1 of the constant b. This is what
// separates the digits of a row-major offset.
std::optional<std::pair<int64_t, Linear>> split_digits(const Index& a, const Index& b) {
  if (!b.is_constant()) return std::nullopt;
  for (const Term& term : a.terms()) {
    const int64_t factor = std::gcd(term.coefficient % b.constant_term(), b.constant_term());
    if (factor == 1) continue;
    const Linear split = split_multiples(a, factor);
    if (is_within(split.rest, factor)) return std::pair(factor, split);
  }
  return std::nullopt;
}

Index ordered(Kind kind, const Index& a, const Index& b) {
  return a.hash() < b.hash() ? intern({.kind = kind, .a = a, .b = b}) : intern({.kind = kind, .a = b, .b = a});
}

}  // namespace

Index::Index(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, factors_precede);
  size_t kept = 0;
  for (Term& term : terms) {
    checkpoint();
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (kept > 0 && !factors_precede(terms[kept - 1], term)) {
      terms[kept - 1].coefficient = checked_add(terms[kept - 1].coefficient, term.coefficient);
    } else {
      std::swap(terms[kept++], term);
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Sum sum{std::move(terms), {}};
  if (sum.terms.empty()) return;
  for (const Term& term : sum.terms) {
    sum.hash.add(term.coefficient);
    sum.hash.add(term.factors.size());
    for (const AtomPtr& factor : term.factors) {
      sum.hash.add(factor->hash);
      sum.axes |= factor->axes;
      sum.reads_data |= factor->reads_data;
      sum.atom_count += 1 + (factor->is_binary() ? factor->a.atom_count() + factor->b.atom_count() : 0);
    }
  }
  if (sum.atom_count > kMostAtoms) throw Unsupported("a size or an index has more than {} parts", kMostAtoms);
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

Index symbol_index(Kind kind, int id, int64_t example) { return intern({.kind = kind, .id = id, .example = example}); }
Index Index::size_symbol(int id, int64_t example) { return symbol_index(Kind::kSize, id, example); }
Index Index::count_symbol(int id, int64_t example) { return symbol_index(Kind::kCount, id, example); }
Index Index::integer_symbol(int id, int64_t example) { return symbol_index(Kind::kInteger, id, example); }

Index Index::axis(int id, const Index& extent) {
  if (id >= kMaxAxes) throw Unsupported("more than {} nested loops", kMaxAxes);
  return intern({.kind = Kind::kAxis, .id = id, .a = extent, .axes = axis_bit(id)});
}

Index Index::of_value(const Expr& value) {
  const Expr wide = cast(DType::kI64, value);
  if (wide.is_constant()) return wide->constant.as_int();
  if (wide->op == Op::kIndex) return wide->indices[0];
  return intern({.kind = Kind::kValue, .value = std::make_shared<const Expr>(wide), .axes = wide->axes});
}

const Atom* Index::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Index::operator==(const Index& other) const {
  return constant_ == other.constant_ && (sum_ == other.sum_ || (sum_ && other.sum_ && sum_->hash == other.sum_->hash));
}

Indices joined(std::initializer_list<Indices> parts) {
  Indices all;
  for (const Indices& one : parts) all.insert(all.end(), one.begin(), one.end());
  return all;
}

void IndexSum::add(const Index& index, int64_t scale) {
  constexpr size_t kFewTerms = 6;
  constant_ = checked_add(constant_, checked_multiply(index.constant_term(), scale));
  if (!index.is_constant()) terms_.reserve(kFewTerms);
  for (const Term& term : index.terms()) terms_.push_back({checked_multiply(term.coefficient, scale), term.factors});
}

Index operator+(const Index& a, const Index& b) {
  if (a.is_constant() || b.is_constant()) {
    Index shifted = a.is_constant() ? b : a;
    shifted.constant_ = checked_add(a.constant_, b.constant_);
    return shifted;
  }
  IndexSum sum;
  sum.add(a);
  sum.add(b);
  return std::move(sum).total();
}

Index operator-(const Index& a, const Index& b) {
  if (b.is_constant()) return a + checked_multiply(b.constant_term(), -1);
  IndexSum sum;
  sum.add(a);
  sum.add(b, -1);
  return std::move(sum).total();
}

Index operator*(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant_term(), b.constant_term());
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const auto add_scaled = [&](const Index& index, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : index.terms()) terms.push_back({checked_multiply(term.coefficient, scale), term.factors});
  };
  add_scaled(a, b.constant_term());
  add_scaled(b, a.constant_term());
  constexpr size_t kMaxTerms = 4096;  // Products of sums grow exponentially.
  if (a.terms().size() * b.terms().size() > kMaxTerms) throw Unsupported("a size has more than {} terms", kMaxTerms);
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term product{checked_multiply(left.coefficient, right.coefficient), {}};
      std::ranges::merge(left.factors, right.factors, std::back_inserter(product.factors), {}, hash_of, hash_of);
      terms.push_back(std::move(product));
    }
  }
  return {checked_multiply(a.constant_term(), b.constant_term()), std::move(terms)};
}

Index floor_div(const Index& a, const Index& b) {
  const auto [quotient, rest] = split_multiples(a, b);
  if (rest == 0 || is_within(rest, b)) return quotient;
  if (const auto digits = split_digits(rest, b)) {
    return quotient + floor_div(digits->second.coefficient, b.constant_term() / digits->first);
  }
  for (const Term& term : rest.terms()) {
    const AtomPtr& inner = term.factors[0];
    if (term.coefficient != 1 || term.factors.size() != 1 || inner->kind != Kind::kDiv) continue;
    return quotient + floor_div((rest - Index(inner)) * inner->b + inner->a, inner->b * b);
  }
  return quotient + intern({.kind = Kind::kDiv, .a = rest, .b = b});
}

Index floor_mod(const Index& a, const Index& b) {
  Index rest = split_multiples(a, b).rest;
  if (rest == 0 || is_within(rest, b)) return rest;
  if (const auto digits = split_digits(rest, b)) {
    const auto& [factor, split] = *digits;
    return floor_mod(split.coefficient, b.constant_term() / factor) * factor + split.rest;
  }
  const Atom* inner = rest.as_atom();
  if (inner != nullptr && inner->kind == Kind::kMod && exact_quotient(inner->b, b)) return floor_mod(inner->a, b);
  return intern({.kind = Kind::kMod, .a = rest, .b = b});
}

Index min(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant_term(), b.constant_term());
  if (is_non_negative(b - a)) return a;
  return is_non_negative(a - b) ? b : ordered(Kind::kMin, a, b);
}

Index max(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return std::max(a.constant_term(), b.constant_term());
  if (is_non_negative(a - b)) return a;
  return is_non_negative(b - a) ? b : ordered(Kind::kMax, a, b);
}

Index binary_index(Kind kind, const Index& a, const Index& b) {
  switch (kind) {
    case Kind::kDiv: return floor_div(a, b);
    case Kind::kMod: return floor_mod(a, b);
    case Kind::kMin: return min(a, b);
    default: return max(a, b);
  }
}

std::optional<Index> exact_quotient(const Index& a, const Index& b) {
  if (b.is_constant() && b.constant_term() <= 0) return std::nullopt;
  const auto [quotient, rest] = split_multiples(a, b);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Linear split_off(const Index& index, const Atom& atom) {
  std::vector<Term> with;
  std::vector<Term> without;
  for (Term term : index.terms()) {
    const auto found = std::ranges::find(term.factors, atom.hash, hash_of);
    const bool has_atom = found != term.factors.end();
    if (has_atom) term.factors.erase(found);
    (has_atom ? with : without).push_back(std::move(term));
  }
  return {Index(0, std::move(with)), Index(index.constant_term(), std::move(without))};
}

std::optional<Index> stride_along(const Index& index, const Index& axis) {
  const Atom& atom = *axis.as_atom();
  const AxisSet bit = axis_bit(atom.id);
  if ((index.axes() & bit) == 0) return 0;
  std::vector<Term> stride;
  for (const Term& term : index.terms()) {
    const auto moves = [&](const AtomPtr& factor) { return (factor->axes & bit) != 0; };
    const auto first = std::ranges::find_if(term.factors, moves);
    if (first == term.factors.end()) continue;
    if ((*first)->hash != atom.hash || std::any_of(first + 1, term.factors.end(), moves)) return std::nullopt;
    stride.push_back({term.coefficient, {term.factors.begin(), first}});
    stride.back().factors.insert(stride.back().factors.end(), first + 1, term.factors.end());
  }
  return Index(0, std::move(stride));
}

Index map_atoms(const Index& index, const std::function<Index(const AtomPtr&)>& replace) {
  if (index.as_atom() != nullptr) return replace(index.terms()[0].factors[0]);
  IndexSum sum;
  sum.add(index.constant_term());
  for (const Term& term : index.terms()) {
    Index product = 1;
    for (const AtomPtr& factor : term.factors) product = product * replace(factor);
    sum.add(product, term.coefficient);
  }
  return std::move(sum).total();
}

void for_each_atom(const Index& index, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : index.terms()) {
    for (const AtomPtr& factor : term.factors) {
      checkpoint();
      visit(*factor);
      if (!factor->is_binary()) continue;
      for_each_atom(factor->a, visit);
      for_each_atom(factor->b, visit);
    }
  }
}

bool uses_any(const Index& index, const std::set<int>& symbols) {
  bool uses = false;
  if (!symbols.empty())
    for_each_atom(index, [&](const Atom& atom) { uses |= atom.is_symbol() && symbols.contains(atom.id); });
  return uses;
}

int64_t evaluate(const Index& index, const std::function<int64_t(const Atom&)>& leaf) {
  int64_t sum = index.constant_term();
  for (const Term& term : index.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      const int64_t factor =
          atom->is_binary() ? compute(atom->kind, evaluate(atom->a, leaf), evaluate(atom->b, leaf)) : leaf(*atom);
      product = checked_multiply(product, factor);
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

int64_t evaluate(const Index& index, std::span<const int64_t> symbols) {
  if (index.is_constant()) return index.constant_term();
  return evaluate(index, [&](const Atom& atom) { return symbols[atom.id]; });
}

int64_t example(const Index& index) {
  return evaluate(index, [](const Atom& atom) { return atom.example; });
}

}  // namespace xlalite::ir
