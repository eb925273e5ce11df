#include "exporter/calls.h"

#include <algorithm>
#include <set>

namespace xlalite::exporter {
namespace {

// It is a valid count, size, axis or divisor more often than others.
constexpr int64_t kDefaultElement = 1;
constexpr int64_t kLargest = INT32_MAX;

const Dims& grid() {
  static const Dims kValues = [] {
    constexpr int64_t kLastDense = 40;
    Dims values;
    for (int64_t value = 0; value < kLargest; value += value < kLastDense ? 1 : value / 3) values.push_back(value);
    return values;
  }();
  return kValues;
}

// Of each condition, up to the first that cannot be computed.
std::vector<int> signs_of(const ir::Guards& guards, std::span<const ir::Example> examples) {
  std::vector<int> signs;
  try {
    const Dims symbols = guards.symbols_of(examples).value_or(Dims(guards.symbols.size(), 1));
    for (const auto& [kind, index] : guards.conditions)
      signs.push_back(static_cast<int>(std::clamp<int64_t>(evaluate(index, symbols), -1, 1)));
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
  }
  return signs;
}

// A remainder changes its sign too often for a search.
void add_multiples_of_divisors(const ir::Guards& guards, int64_t near, std::set<int64_t>& values) {
  const auto add = [&](const ir::Atom& atom) {
    if ((atom.kind != ir::Atom::Kind::kDiv && atom.kind != ir::Atom::Kind::kMod) || !atom.b.is_constant()) return;
    const int64_t divisor = atom.b.constant_term();
    for (const int64_t times : {int64_t{1}, int64_t{2}, near / divisor + 1}) values.insert(times * divisor);
  };
  for (const auto& condition : guards.conditions) for_each_atom(condition.index, add);
  for (const auto& definition : guards.definitions) for_each_atom(definition.value, add);
}

}  // namespace

int64_t Call::at(const Place& place) const {
  if (!place.is_element) return shapes_[place.input][place.place];
  const auto found = elements_.find({place.input, place.place});
  return found == elements_.end() ? kDefaultElement : found->second;
}

void Call::set(const Line& line, int64_t value) {
  for (const auto& [input, is_element, place] : line)
    (is_element ? elements_[{input, place}] : shapes_[input][place]) = value;
}

double Call::most_points() const {
  double most = 1;
  for (const Dims& dims : shapes_) {
    double points = 1;
    for (const int64_t size : dims) points *= static_cast<double>(std::max<int64_t>(size, 1));
    most = std::max(most, points);
  }
  return most;
}

void Call::write_to(std::span<ir::Example> examples) const {
  for (int input = 0; input < std::ssize(shapes_); ++input) {
    ir::Example& example = examples[input];
    const DType type = example.type;
    example = {type, shapes_[input], std::nullopt};
    if (!is_real(type)) continue;
    const int64_t count = element_count(example.dims);
    const auto element = [&](int place) { return Scalar::from_int(DType::kI64, at({input, true, place})).cast(type); };
    if (count > 0) example.last = element(Place::kLastElement).as_int();
    if (!ir::Example::keeps_values(type, count)) continue;
    Literal& values = example.values.emplace(type, example.dims);
    for (int place = 0; place < count; ++place)
      values.set(place, element(place + 1 < count || elements_.contains({input, place}) ? place : Place::kLastElement));
  }
}

Dims values_worth_trying(const Call& call, const Line& line, const ir::Guards& guards,
                         std::span<ir::Example> examples) {
  const int64_t near = call.at(line[0]);
  std::set<int64_t> values(grid().begin(), grid().end());
  if (line[0].is_element) std::ranges::transform(grid(), std::inserter(values, values.end()), std::negate());
  add_multiples_of_divisors(guards, near, values);

  Call moved = call;
  const auto signs_at = [&](int64_t value) {
    moved.set(line, value);
    if (moved.is_too_large()) return std::vector<int>();
    moved.write_to(examples);
    return signs_of(guards, examples);
  };
  // Halves each gap in which a sign changes, which finds the first change in it.
  std::vector<int> below = signs_at(*values.begin());
  for (auto low = values.begin(), high = std::next(low); high != values.end(); low = high++) {
    std::vector<int> above = signs_at(*high);
    while (*high - *low > 1 && above != below && !below.empty()) {
      const int64_t middle = *low + (*high - *low) / 2;
      std::vector<int> between = signs_at(middle);
      const auto place = values.insert(middle).first;
      if (between == below) {
        low = place;
      } else {
        high = place;
        above = std::move(between);
      }
    }
    below = std::move(above);
  }
  Dims ordered(values.begin(), values.end());
  std::ranges::stable_sort(ordered, {}, [&](int64_t value) { return std::abs(value - near); });
  return ordered;
}

}  // namespace xlalite::exporter
