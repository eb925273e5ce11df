#include "replay/reference.h"

#include <filesystem>
#include <fstream>

#include "bridge/variables.h"
#include "ir/interpret.h"
#include "ops/control/lower.h"
#include "replay/first_gpu.h"
#include "report/difference.h"

namespace xlalite::replay {
namespace {

using report::ClusterDump;
using report::difference;
using runtime::Value;

const Value& value_of_input(const ClusterDump& dump, int place) {
  return dump.inputs[dump.inputs[place].variable < 0 ? place : dump.inputs[place].variable].value;
}

}  // namespace

std::string first_difference(const ClusterDump& dump, std::span<const Value> results,
                             const std::deque<runtime::Variable>& variables) {
  for (size_t place = 0; place < results.size(); ++place) {
    if (results[place].variable != nullptr) continue;
    if (const std::string found = difference(downloaded(results[place]), dump.results[place]); !found.empty())
      return text("result {}: {}", place, found);
  }
  for (const auto& [place, expected] : dump.variables) {
    const Value& actual = std::ranges::find(variables, place, &runtime::Variable::input)->value;
    if (const std::string found = difference(downloaded(actual), expected); !found.empty())
      return text("variable {}: {}", place, found);
  }
  return "";
}

ClusterDump with_outcome(ClusterDump dump, std::span<const Value> results,
                         const std::deque<runtime::Variable>& variables) {
  dump.results.clear();
  dump.variables.clear();
  for (const Value& result : results) dump.results.push_back(result.variable == nullptr ? downloaded(result) : Value());
  for (const runtime::Variable& variable : variables) {
    if (variable.is_written) dump.variables.emplace_back(variable.input, downloaded(variable.value));
  }
  return dump;
}

void save_tensors(const ClusterDump& dump, const std::string& folder) {
  std::filesystem::create_directories(folder);
  const auto save = [&](std::string_view role, size_t place, const Value& value) {
    if (!value.is_tensor()) return;
    const std::string path = text("{}/{}.{}.{}.{}", folder, role, place, value.type, join(value.dims, "x"));
    if (!std::ofstream(path).write(value.data, static_cast<std::streamsize>(value.bytes())).flush())
      throw InvalidInput("'{}' cannot be written", path);
  };
  for (size_t place = 0; place < dump.inputs.size(); ++place) save("input", place, dump.inputs[place].value);
  for (size_t place = 0; place < dump.results.size(); ++place) save("result", place, dump.results[place]);
  for (const auto& [place, value] : dump.variables) save("variable", place, value);
}

std::vector<ir::Argument> arguments_of(const ClusterDump& dump) {
  const bool writes = !bridge::written_arguments(dump.function).empty();
  std::vector<ir::Argument> arguments;
  for (int place = 0; const auto& [value, variable] : dump.inputs) {
    if (value.list) throw Unsupported("it takes a list");
    arguments.push_back(value_of_input(dump, place).argument());
    if (writes && variable < place) arguments.back().same_as = variable;
    ++place;
  }
  return arguments;
}

ClusterDump interpreted(ClusterDump dump, bool is_for_gpu) {
  const std::vector<ir::Argument> arguments = arguments_of(dump);
  const std::vector<ir::Example> examples = examples_of(arguments);
  ops::Assumptions assumptions(examples, ops::Generality::kFixedSizes);
  const auto [program, shapes, types, written, perhaps_sparse] =
      ops::lower(dump.function, assumptions, {.is_for_gpu = is_for_gpu});
  const Dims symbols = assumptions.guards().bind(arguments).value();
  std::vector<Literal> inputs;
  for (int place = 0; place < std::ssize(dump.inputs); ++place) {
    const Value& value = value_of_input(dump, place);
    inputs.emplace_back(value.type, Dims(value.dims.begin(), value.dims.end()), value.data);
  }
  const ir::Results results = ir::interpret(program, symbols, inputs);
  if (!results.checks_hold) dump.error = "a check on its data fails";
  for (size_t output = 0; output < shapes.size(); ++output)
    dump.results.push_back(Value::of(results.outputs[output].reshaped(ir::evaluate(shapes[output], symbols))));
  const size_t count = shapes.size() - written.size();
  for (size_t place = 0; place < written.size(); ++place)
    dump.variables.emplace_back(written[place], dump.results[count + place]);
  dump.results.resize(count);
  return dump;
}

}  // namespace xlalite::replay
