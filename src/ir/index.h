// The algebra of sizes and indices: integer polynomials in canonical form, whose factors carry range facts.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/hash.h"

namespace xlalite::ir {

class Expr;
struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

// One bit for each loop axis that something depends on.
using AxisSet = uint64_t;
inline constexpr int kMaxAxes = 64;
constexpr AxisSet axis_bit(int id) { return AxisSet{1} << id; }

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  // Sorted by hash.
};

// Equal polynomials have equal hashes. Arithmetic that overflows 64 bits throws Unsupported.
class Index {
 public:
  // Indices are walked as trees, which a chain of ops could double at each step. So lowering names long sizes
  // (ops/core/assumptions.h), and passes store a tensor before its indices grow long. A longer one throws Unsupported.
  static constexpr size_t kMostAtoms = 1 << 20;

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  Index(int64_t constant, std::vector<Term> terms);
  explicit Index(AtomPtr atom) : Index(0, {Term{1, {std::move(atom)}}}) {}

  // A size that is known only at run time, and is at least 1.
  static Index size_symbol(int id, int64_t example);
  // The same, but it may be 0.
  static Index count_symbol(int id, int64_t example);
  // Any integer that is known only at run time.
  static Index integer_symbol(int id, int64_t example);
  // A loop variable in [0, extent). The extent may depend on axes with lower ids.
  static Index axis(int id, const Index& extent);
  // An integer that is read from a tensor.
  static Index of_value(const Expr& value);

  bool is_constant() const { return sum_ == nullptr; }
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const { return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>(); }
  // The atom, if this is one and nothing more.
  const Atom* as_atom() const;

  AxisSet axes() const { return sum_ ? sum_->axes : 0; }
  bool reads_data() const { return sum_ && sum_->reads_data; }
  // The steps of `for_each_atom`.
  size_t atom_count() const { return sum_ ? sum_->atom_count : 0; }

  Hash hash() const { return sum_ ? Hash::of(constant_, sum_->hash) : Hash::of(constant_); }
  bool operator==(const Index& other) const;
  friend Index operator+(const Index& a, const Index& b);

 private:
  struct Sum {
    std::vector<Term> terms;
    Hash hash;
    AxisSet axes = 0;
    bool reads_data = false;
    size_t atom_count = 0;
  };

  int64_t constant_;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  enum class Kind : uint8_t { kSize, kCount, kInteger, kAxis, kValue, kDiv, kMod, kMin, kMax };

  bool is_symbol() const { return kind < Kind::kAxis; }
  bool is_binary() const { return kind >= Kind::kDiv; }
  const Index& extent() const { return a; }

  Kind kind;
  int id = 0;
  int64_t example = 0;
  Index a = 0;
  Index b = 0;
  std::shared_ptr<const Expr> value = nullptr;
  Hash hash = {};
  AxisSet axes = 0;
  bool reads_data = false;
};

using Indices = std::vector<Index>;
using Shape = std::vector<Index>;

inline Indices part(const Indices& items, int begin, int end) { return {items.begin() + begin, items.begin() + end}; }
inline Indices tail(const Indices& items, int begin) { return {items.begin() + begin, items.end()}; }
Indices joined(std::initializer_list<Indices> parts);

Index operator+(const Index& a, const Index& b);
Index operator*(const Index& a, const Index& b);
inline Index operator-(const Index& a) { return a * -1; }
Index operator-(const Index& a, const Index& b);

// Division rounds down, and the remainder is never negative. The divisor must be positive wherever the result is used.
// Elsewhere it may be the size of an empty tensor, and counts as 1.
Index floor_div(const Index& a, const Index& b);
Index floor_mod(const Index& a, const Index& b);
inline Index ceil_div(const Index& a, const Index& b) { return floor_div(a + b - 1, b); }
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
// 1 if the index is 0 or more, and otherwise 0.
inline Index step_at_zero(const Index& index) { return min(max(index + 1, 0), 1); }
Index symbol_index(Atom::Kind kind, int id, int64_t example);
Index binary_index(Atom::Kind kind, const Index& a, const Index& b);

// Adds up many indices in the time of one addition.
class IndexSum {
 public:
  void add(const Index& index, int64_t scale = 1);
  Index total() && { return {constant_, std::move(terms_)}; }

 private:
  int64_t constant_ = 0;
  std::vector<Term> terms_;
};

// a / b, if it leaves no remainder for any value of the symbols.
std::optional<Index> exact_quotient(const Index& a, const Index& b);

// index == coefficient * atom + rest, where no term of `rest` has the atom as a factor.
struct Linear {
  Index coefficient;
  Index rest;
};
Linear split_off(const Index& index, const Atom& atom);

// How much `index` grows when `axis` grows by one, if that is the same at every step.
std::optional<Index> stride_along(const Index& index, const Index& axis);

// Rebuilds `index` with each factor replaced.
Index map_atoms(const Index& index, const std::function<Index(const AtomPtr&)>& replace);
// Visits each atom, those inside quotients, remainders, minima and maxima too.
void for_each_atom(const Index& index, const std::function<void(const Atom&)>& visit);
// Whether any of the symbols occurs in it.
bool uses_any(const Index& index, const std::set<int>& symbols);

// `leaf` gives the value of each symbol, axis and tensor element.
int64_t evaluate(const Index& index, const std::function<int64_t(const Atom&)>& leaf);
int64_t evaluate(const Index& index, std::span<const int64_t> symbols);
// The value for the example's sizes, with every axis at 0.
int64_t example(const Index& index);

}  // namespace xlalite::ir
