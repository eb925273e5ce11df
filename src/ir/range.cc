#include "ir/range.h"

#include <utility>

#include "base/error.h"

namespace xlalite::ir {
namespace {

using Kind = Atom::Kind;

// Bounds of an atom mention only atoms that are eliminated after it.
const Atom& next_to_eliminate(const Index& index) {
  const auto priority = [](const Atom& atom) { return std::pair(atom.kind, atom.id); };
  const Atom* best = index.terms()[0].factors[0].get();
  for (const Term& term : index.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (priority(*factor) > priority(*best)) best = factor.get();
    }
  }
  return *best;
}

// Replaces one atom at a time by the end of its range that makes the polynomial least.
class Prover {
 public:
  bool non_negative(const Index& index) {
    if (index.is_constant()) return index.constant_term() >= 0;
    if (--steps_left_ < 0) return false;
    const Atom& atom = next_to_eliminate(index);
    const Linear linear = split_off(index, atom);
    const bool rises = non_negative(linear.coefficient);
    if (!rises && !non_negative(-linear.coefficient)) return false;
    const auto holds_at = [&](const Index& bound) { return non_negative(linear.coefficient * bound + linear.rest); };

    switch (atom.kind) {
      case Kind::kSize: return rises && holds_at(1);
      case Kind::kCount: return rises && holds_at(0);
      case Kind::kAxis: return holds_at(rises ? 0 : atom.extent() - 1);
      case Kind::kMod: return holds_at(rises ? 0 : atom.b - 1);
      case Kind::kMin:
      case Kind::kMax:
        if (rises == (atom.kind == Kind::kMax)) return holds_at(atom.a) || holds_at(atom.b);
        return holds_at(atom.a) && holds_at(atom.b);
      case Kind::kDiv: {
        // a - b < b * (a / b) <= a, and an integer x is non-negative if b * x > -b.
        const Index scaled = rises ? atom.a - atom.b + 1 : atom.a;
        return non_negative(linear.coefficient * scaled + (linear.rest + 1) * atom.b - 1) ||
               (rises && non_negative(atom.a) && holds_at(0));
      }
      default: return false;
    }
  }

 private:
  int steps_left_ = 100;  // Case splits are exponential. The index of a rank-6 reshape takes about 30 steps.
};

}  // namespace

bool is_non_negative(const Index& index) {
  try {
    return Prover().non_negative(index);
  } catch (const Unsupported&) {  // A bound overflowed.
    return false;
  }
}

std::optional<Index> least_over(Index index, AxisSet axes) {
  while ((index.axes() & axes) != 0) {
    const Atom* innermost = nullptr;
    for_each_atom(index, [&](const Atom& atom) {
      const bool runs = atom.kind == Kind::kAxis && (axis_bit(atom.id) & axes) != 0;
      if (runs && (innermost == nullptr || atom.id > innermost->id)) innermost = &atom;
    });
    if (innermost == nullptr) return std::nullopt;
    const auto [slope, rest] = split_off(index, *innermost);
    if (!slope.is_constant() || (rest.axes() & axis_bit(innermost->id)) != 0) return std::nullopt;
    index = slope.constant_term() > 0 ? rest : rest + slope * (innermost->extent() - 1);
  }
  return index;
}

}  // namespace xlalite::ir
