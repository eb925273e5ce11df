#include "gpu/straight_code.h"

#include <cmath>
#include <map>
#include <set>

#include "ir/gpu_geometry.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::gpu {
namespace {

using namespace ir;

double magnitude_of(const Index& index);

double magnitude_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::kAxis) return magnitude_of(atom.extent());
  if (!atom.is_binary()) return INFINITY;
  if (atom.kind == Atom::Kind::kMod) return magnitude_of(atom.b);
  if (atom.kind != Atom::Kind::kDiv) return std::max(magnitude_of(atom.a), magnitude_of(atom.b));
  return 1 + magnitude_of(atom.a) / (atom.b.is_constant() ? magnitude_of(atom.b) : 1);
}

// A bound that holds for each partial sum and product too.
double magnitude_of(const Index& index) {
  double sum = std::fabs(static_cast<double>(index.constant_term()));
  for (const Term& term : index.terms()) {
    double product = std::fabs(static_cast<double>(term.coefficient));
    for (const AtomPtr& factor : term.factors) product *= std::max(magnitude_of(*factor), 1.0);
    sum += product;
  }
  return sum;
}

Expr unguarded(const Expr& read) { return read->source(read->indices); }

}  // namespace

void Lines::open(const std::string& head) {
  add(head + (head.empty() ? "{" : " {"));
  ++depth_;
}

void Lines::close() {
  --depth_;
  add("}");
}

std::string Lines::define(std::string_view type, const std::string& value) {
  std::string name = text("v{}", names_++);
  add(text("const {} {} = {};", type, name, value));
  return name;
}

// A loop may step past its extent by a team.
std::string_view index_type(const Index& index) { return magnitude_of(index) < 0x1p31 - 0x1p16 ? "i32" : "i64"; }

std::string name_of(const Atom& atom) { return text("{}{}", atom.is_symbol() ? "s" : "x", atom.id); }

std::string StraightCode::atom(const Atom& atom) {
  if (atom.value) return value(*atom.value);
  if (!atom.is_binary()) return name_of(atom);
  if (names_.contains(atom.hash)) return names_.at(atom.hash);
  const std::string_view type = std::max(index_type(atom.a), index_type(atom.b));
  const std::string a = index(atom.a);
  const std::string b = index(atom.b);
  const bool is_quotient = atom.kind == Atom::Kind::kDiv;
  std::string result;
  if (atom.kind == Atom::Kind::kMin || atom.kind == Atom::Kind::kMax) {
    result = text("{0} {2} {1} ? {0} : {1}", a, b, atom.kind == Atom::Kind::kMin ? '<' : '>');
  } else if (is_non_negative(atom.a)) {
    result = text("(u{0}){1} {3} (u{0}){2}", type.substr(1), a, b, is_quotient ? '/' : '%');
  } else {
    result = text("floor_{}<{}>({}, {})", is_quotient ? "div" : "mod", type, a, b);
  }
  return names_[atom.hash] = lines_.define(type, result);
}

std::string StraightCode::index(const Index& index) {
  const std::string_view type = index_type(index);
  const auto number = [&](int64_t value) {
    return type == "i32" ? text("{}", value) : constant_text(Scalar::from_int(DType::kI64, value));
  };
  if (index.is_constant()) return number(index.constant_term());
  if (names_.contains(index.hash())) return names_.at(index.hash());
  std::vector<std::string> terms;
  for (const Term& term : index.terms()) {
    const std::string factors =
        join(term.factors, " * ", [&](const AtomPtr& factor) { return text("({}){}", type, atom(*factor)); });
    terms.push_back(term.coefficient == 1 ? factors : text("{} * {}", number(term.coefficient), factors));
  }
  if (index.constant_term() != 0) terms.push_back(number(index.constant_term()));
  return names_[index.hash()] = lines_.define(type, join(terms, " + "));
}

// A pack starts at a multiple of its count if the rest of the offset is one. Where that is not known, the code tests.
std::vector<StraightCode::Pack> StraightCode::packs_among(const std::vector<Place>& places) {
  std::map<Hash, std::pair<Place, std::set<int64_t>>> families;
  for (const auto& [buffer, offset] : places) {
    const Place base{buffer, offset - offset.constant_term()};
    families.try_emplace(Hash::of(buffer, base.offset), base, std::set<int64_t>())
        .first->second.second.insert(offset.constant_term());
  }
  std::vector<Pack> packs;
  for (auto& [key, family] : families) {
    auto& [base, steps] = family;
    for (int count = ir::kWidestAccess / size_of(base.buffer.type()); count > 1; count /= 2) {
      for (const int64_t first : std::set(steps)) {
        const auto begin = steps.find(first);
        const auto end = steps.lower_bound(first + count);
        if (first % count != 0 || begin == steps.end() || std::distance(begin, end) < count) continue;
        steps.erase(begin, end);
        packs.push_back({{base.buffer, base.offset + first}, count, exact_quotient(base.offset, count).has_value()});
      }
    }
  }
  return packs;
}

void StraightCode::prepare(std::span<const Expr> values) {
  std::vector<Expr> reads = nodes_in(values);
  std::erase_if(reads, [](const Expr& node) { return node->op != Op::kLoad; });
  for (const Expr& read : reads) loads_.insert(read.hash());
  std::map<Hash, std::pair<Expr, std::vector<Place>>> by_guard;
  for (const Expr& read : reads) {
    const Expr& guard = read->operands[0];
    if (!guard.is_true() && loads_.contains(unguarded(read).hash())) continue;
    by_guard.try_emplace(guard.hash(), guard, std::vector<Place>())
        .first->second.second.push_back({read->source, read->indices[0]});
  }
  for (const auto& [key, same_guard] : by_guard) {
    for (const Pack& pack : packs_among(same_guard.second)) {
      for (int k = 0; k < pack.count; ++k)
        packs_.emplace(load(pack.first.buffer, {pack.first.offset + k}, same_guard.first).hash(), pack);
    }
  }
}

std::string StraightCode::address_for(const Pack& pack) {
  return text("<{}, {}>({} + {}", pack.count, pack.is_aligned, name_of(pack.first.buffer), index(pack.first.offset));
}

std::string StraightCode::loaded(const Expr& read) {
  const Expr& guard = read->operands[0];
  if (!guard.is_true() && loads_.contains(unguarded(read).hash())) return value(unguarded(read));
  const auto guarded = [&](const std::string& access, const std::string& type) {
    return guard.is_true() ? access : text("{} ? {} : {}()", value(guard), access, type);
  };
  const auto found = packs_.find(read.hash());
  if (found == packs_.end())
    return guarded(text("{}[{}]", name_of(read->source), index(read->indices[0])), to_text(read.type()));
  const Pack& pack = found->second;
  const Hash key = Hash::of(pack.first.buffer, pack.first.offset, guard);
  if (!names_.contains(key)) {
    const std::string type = text("Pack<{}, {}>", read.type(), pack.count);
    names_[key] = lines_.define(type, guarded("load_pack" + address_for(pack) + ")", type));
  }
  return text("{}.at[{}]", names_.at(key), (read->indices[0] - pack.first.offset).constant_term());
}

std::string StraightCode::definition(const Expr& expr) {
  if (expr->op == Op::kConstant) return constant_text(expr->constant);
  if (expr->op == Op::kIndex) return index(expr->indices[0]);
  if (expr->op == Op::kHolds) return index(expr->indices[0]) + " >= 0";
  if (expr->op == Op::kLoad) return loaded(expr);
  const Expr& first = expr->operands[0];
  // The general power takes longer than all the rest of a GELU.
  if (expr->op == Op::kPow && expr->operands[1] == constant(expr.type(), 2)) return value(first * first);
  if (expr->op == Op::kPow && expr->operands[1] == constant(expr.type(), 3)) return value(first * first * first);
  std::vector<std::string> operands;
  for (const Expr& operand : expr->operands) operands.push_back(value(operand));
  return operation_text(expr->op, expr->operands.back().type(), expr.type(), operands);
}

std::string StraightCode::value(const Expr& expr) {
  if (!names_.contains(expr.hash())) {
    const std::string result = definition(expr);
    names_[expr.hash()] = lines_.define(to_text(expr.type()), result);
  }
  return names_.at(expr.hash());
}

void StraightCode::store(const std::vector<std::pair<Place, std::string>>& stores) {
  std::vector<Place> places;
  HashMap<std::string> left;
  for (const auto& [place, name] : stores) {
    places.push_back(place);
    left[Hash::of(place.buffer, place.offset)] = name;
  }
  for (const Pack& pack : packs_among(places)) {
    std::vector<std::string> names;
    for (int k = 0; k < pack.count; ++k)
      names.push_back(left.extract(Hash::of(pack.first.buffer, pack.first.offset + k)).mapped());
    lines_.add(text("store_pack{}, {{{{{}}}}});", address_for(pack), join(names)));
  }
  for (const auto& [place, name] : stores) {
    if (left.contains(Hash::of(place.buffer, place.offset)))
      lines_.add(text("{}[{}] = {};", name_of(place.buffer), index(place.offset), name));
  }
}

}  // namespace xlalite::gpu
