#include "ir/guards.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace xlalite::ir {
namespace {

bool fits(int64_t wanted, int64_t dim) {
  return wanted == Guards::kAnySize ? dim > 0 : (dim == wanted || wanted == Guards::kAnyCount);
}

template <typename Given>
std::optional<Dims> values_of_symbols(const Guards& guards, std::span<const Given> arguments) {
  Dims values;
  values.reserve(guards.symbols.size());
  for (const auto& [input, is_element, place] : guards.symbols) {
    if (input == Guards::Source::kNoInput) {
      values.push_back(0);
      continue;
    }
    const Given& argument = arguments[input];
    if (!is_element) {
      values.push_back(argument.dims[place]);
      continue;
    }
    const int64_t count = xlalite::element_count(argument.dims);
    if (std::max(place, 0) >= count) return std::nullopt;
    values.push_back(argument.at(place == Guards::Source::kLastElement ? count - 1 : place).as_int());
  }
  for (const auto& [symbol, value] : guards.definitions) values[symbol] = evaluate(value, values);
  return values;
}

template <typename Given>
std::optional<Dims> symbols_for(const Guards& guards, std::span<const Given> arguments,
                                const Guards::Condition** broken = nullptr) {
  using Kind = Guards::Condition::Kind;
  for (size_t input = 0; input < guards.shapes.size(); ++input) {
    if (guards.types[input] != arguments[input].type || guards.same_as[input] != arguments[input].same_as ||
        !std::ranges::equal(guards.shapes[input], arguments[input].dims, fits))
      return std::nullopt;
  }
  try {
    std::optional<Dims> values = values_of_symbols(guards, arguments);
    if (!values) return std::nullopt;
    for (const Guards::Condition& condition : guards.conditions) {
      const int64_t value = evaluate(condition.index, *values);
      if (condition.kind == Kind::kNonNegative ? value >= 0 : (value == 0) == (condition.kind == Kind::kZero)) continue;
      if (broken != nullptr) *broken = &condition;
      return std::nullopt;
    }
    return values;
  } catch (const Unsupported&) {  // A size overflowed, or an example lacks an element.
    return std::nullopt;
  }
}

}  // namespace

Scalar Argument::at(int64_t offset) const {
  if (data == nullptr) throw Unsupported("a value that sets a size is on the GPU");
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(data) + offset * size_of(type), size_of(type));
  return Scalar::from_bits(type, bits);
}

Example Example::of(const Argument& argument) {
  Example example{argument.type, Dims(argument.dims.begin(), argument.dims.end()), std::nullopt};
  example.same_as = argument.same_as;
  const int64_t count = xlalite::element_count(argument.dims);
  if (!is_real(argument.type) || (count > 0 && argument.data == nullptr)) return example;
  if (count > 0) example.last = argument.at(count - 1).as_int();
  if (keeps_values(argument.type, count)) {
    example.values = Literal(argument.type, example.dims, argument.data);
  }
  return example;
}

std::vector<Example> examples_of(std::span<const Argument> arguments) {
  std::vector<Example> examples;
  std::ranges::transform(arguments, std::back_inserter(examples), Example::of);
  return examples;
}

Scalar Example::at(int64_t offset) const {
  if (values) return values->at(offset);
  if (!last || offset + 1 != xlalite::element_count(dims)) throw Unsupported("element {} was not kept", offset);
  return Scalar::from_int(DType::kI64, *last);
}

std::optional<Dims> Guards::bind(std::span<const Argument> arguments) const { return symbols_for(*this, arguments); }
const Guards::Condition* Guards::broken_by(std::span<const Argument> arguments) const {
  const Condition* broken = nullptr;
  symbols_for(*this, arguments, &broken);
  return broken;
}
bool Guards::admit(std::span<const Example> examples) const { return symbols_for(*this, examples).has_value(); }

}  // namespace xlalite::ir
