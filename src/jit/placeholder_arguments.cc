#include "jit/placeholder_arguments.h"

#include <algorithm>

namespace xlalite::jit {

using runtime::List;
using runtime::Value;
using runtime::Variable;

PlaceholderArguments::PlaceholderArguments(std::span<const Value> arguments) {
  std::ranges::transform(arguments, std::back_inserter(sketches_), sketch_of);
}

std::vector<Value> PlaceholderArguments::values(std::deque<Variable>& variables) const {
  std::vector<Value> values;
  for (const Sketch& sketch : sketches_) {
    if (sketch.variable < 0) {
      values.push_back(value_of(sketch));
    } else if (sketch.variable < std::ssize(values)) {
      values.push_back({.variable = values[sketch.variable].variable});
    } else {
      values.push_back({.variable = &variables.emplace_back(value_of(sketch), sketch.variable)});
    }
  }
  return values;
}

size_t PlaceholderArguments::most_bytes_of_a_run() const {
  constexpr size_t kForAnyArguments = size_t{256} << 20;
  constexpr size_t kTimesTheArguments = 4;
  size_t bytes = kForAnyArguments;
  for (const Sketch& sketch : sketches_) bytes += kTimesTheArguments * bytes_of(sketch);
  return bytes;
}

size_t PlaceholderArguments::bytes_of(const Sketch& sketch) {
  size_t bytes = sketch.tensor ? element_count(sketch.tensor->dims) * size_of(sketch.tensor->type) : 0;
  for (const Sketch& item : sketch.items) bytes += bytes_of(item);
  return bytes;
}

PlaceholderArguments::Sketch PlaceholderArguments::sketch_of(const Value& value) {
  Sketch sketch;
  if (value.variable != nullptr) {
    sketch = sketch_of(value.variable->value);
    sketch.variable = value.variable->input;
  } else if (value.list) {
    sketch.list = {value.list->form, value.list->type, value.list->element_shape, value.list->most_items};
    std::ranges::transform(value.list->items, std::back_inserter(sketch.items), sketch_of);
  } else if (value.is_tensor()) {
    sketch.tensor = ir::Example::of(value.argument());
  }
  return sketch;
}

Value PlaceholderArguments::value_of(const Sketch& sketch) {
  if (sketch.tensor)
    return sketch.tensor->values ? Value::of(*sketch.tensor->values)
                                 : Value::zeros(sketch.tensor->type, sketch.tensor->dims);
  if (!sketch.list) return {};
  Value value{.list = std::make_shared<List>(*sketch.list)};
  std::ranges::transform(sketch.items, std::back_inserter(value.list->items), value_of);
  return value;
}

}  // namespace xlalite::jit
