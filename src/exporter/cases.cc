#include "exporter/cases.h"

#include <algorithm>
#include <deque>
#include <list>
#include <set>

#include "base/checkpoint.h"
#include "exporter/calls.h"

namespace xlalite::exporter {
namespace {

using ops::Generality;

constexpr size_t kMostPrograms = 512;
constexpr size_t kMostCases = 4096;
// An op that pins more values than an axis can have will pin each size.
constexpr size_t kMostPinnedValues = 12;

// Some ops have limits up there, which are not worth a warning.
constexpr double kHugeInput = 1 << 24;

struct TooManyCases {};

// Distinct for each axis, so that only sizes that belong together are equal. A plan for a small batch or a short text
// suits a large one too, which does not hold the other way round.
std::vector<Dims> typical_shapes(std::span<const model::Port> inputs, std::span<const std::vector<Dims>> usual_shapes) {
  const bool has_batches = std::ranges::any_of(inputs, [](const model::Port& input) { return input.dims->size() > 1; });
  std::vector<Dims> shapes;
  for (const model::Port& input : inputs) {
    Dims& dims = shapes.emplace_back(input.dims.value());
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      const int64_t usual = usual_shapes.empty() ? 0 : usual_shapes.back()[shapes.size() - 1][axis];
      const int64_t guess = axis == 0 ? (has_batches ? 4 : 1024) : (dims.size() > 3 ? 132 : 36) - 4 * axis;
      if (dims[axis] < 0) dims[axis] = usual > 1 ? usual : guess;
    }
  }
  return shapes;
}

// No tensor of an export may have 2^31 elements. Beyond that, sizes in int32 wrap around, each in a way of its own.
ir::Guards without_limits(ir::Guards guards) {
  std::erase_if(guards.conditions, [](const ir::Guards::Condition& condition) {
    return condition.kind == ir::Guards::Condition::Kind::kNonNegative &&
           condition.index.constant_term() >= INT32_MAX - 1;
  });
  return guards;
}

bool uses(const ir::Guards& guards, const ir::Index& index, const Place& place) {
  bool found = false;
  for_each_atom(index, [&](const ir::Atom& atom) {
    if (!atom.is_symbol()) return;
    const Place& source = guards.symbols[atom.id];
    found |= source.input == Place::kNoInput || (source.input == place.input && source.place == place.place);
  });
  return found;
}

class Search {
 public:
  Search(const graph::Graph& function, std::span<const model::Port> inputs, std::span<const ir::Argument> weights,
         const compiler::Backend& backend, const ops::HostShapes* host_shapes)
      : source_{.function = function, .has_control_flow = true},
        inputs_(inputs),
        backend_(backend),
        host_shapes_(host_shapes) {
    for (int input = 0; const model::Port& port : inputs) {
      examples_.push_back({port.type, {}, std::nullopt});
      for (int axis = 0; axis < std::ssize(port.dims.value()); ++axis) {
        if ((*port.dims)[axis] < 0) open_sizes_.push_back({input, false, axis});
      }
      ++input;
    }
    std::ranges::transform(weights, std::back_inserter(examples_), ir::Example::of);
  }

  Cases run(std::span<const std::vector<Dims>> usual_shapes) && {
    for (const std::vector<Dims>& shapes : open_sizes_.empty() ? usual_shapes.first(0) : usual_shapes)
      add_own_program(Call(shapes), open_sizes_, true);
    explore(Call(typical_shapes(inputs_, usual_shapes)), Generality::kOpenSizes);
    bool has_empty_inputs = false;
    try {
      for (const bool to_zero : {false, true}) {
        has_empty_inputs = to_zero;
        for (const bool one_by_one : {false, true}) {
          // NOLINTNEXTLINE(modernize-loop-convert): it grows.
          for (size_t number = 0; number < cases_.size(); ++number) expand(cases_[number], to_zero, one_by_one);
        }
      }
    } catch (const TooManyCases&) {
      if (!has_empty_inputs)
        throw InvalidInput("its open sizes need more than {} programs; fix some in its signature", kMostPrograms);
      found_.warnings.emplace_back("its inputs can be empty in too many ways, and the rarer ones have no code");
    }
    mix_empty_inputs();
    if (!first_valid_) throw InvalidInput("the model fails for every size, as in {}", first_failure_);
    if (usual_shapes.empty()) add_program_for_one_example();
    std::ranges::move(general_, std::back_inserter(found_.programs));
    return std::move(found_);
  }

 private:
  struct Case {
    Call call;
    ir::Guards guards;
    int failures;  // On the way here since the last valid case, this one included.
  };

  // The weights have the same shapes in every call.
  ir::Guards for_inputs(ir::Guards guards) const {
    const size_t count = std::min(guards.shapes.size(), inputs_.size());
    guards.shapes.resize(count);
    guards.types.resize(count);
    guards.same_as.resize(count);
    return guards;
  }

  runtime::Program compile(const compiler::SegmentSource& source, ops::Assumptions& assumptions) const {
    runtime::Program program = compiler::compile(
        source, assumptions, {.backend = backend_, .host_shapes = host_shapes_, .is_standalone = true});
    for (size_t output = program.output_shapes.size() - program.written.size(); const int input : program.written) {
      const Dims& dims = examples_[input].dims;
      const auto is_source = [&](const Place& place) { return place.input == input; };
      if (program.output_shapes[output++] != ir::Shape(dims.begin(), dims.end()) ||
          std::ranges::any_of(program.guards.symbols, is_source))
        throw Unsupported("a variable changes its shape, or sets a size");
    }
    program.guards = for_inputs(std::move(program.guards));
    return program;
  }

  // It is only faster than the general ones, and takes the sizes at `fixed` as constants.
  void add_own_program(const Call& call, const Line& fixed, bool must_be_valid) {
    compiler::SegmentSource source = source_;
    const std::vector<int> arguments = border_of(source.function, "_Arg");
    for (const Place& place : fixed)
      source.function.nodes[arguments[place.input]].outputs[0].shape.value()[place.place] = call.at(place);
    call.write_to(examples_);
    ops::Assumptions assumptions(examples_, Generality::kOpenSizes);
    try {
      found_.programs.push_back(compile(source, assumptions));
    } catch (const InvalidInput& error) {
      const bool has_made_up_values = std::ranges::any_of(assumptions.guards().symbols, &Place::is_element);
      if (must_be_valid && !has_made_up_values)
        throw InvalidInput("the model fails for {}: {}", describe(call), error.what());
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the search meets that too, and reports it.
    }
  }

  // Calls that fail in more than one way then get the op's error too, unless there are too many such mixtures.
  void mix_empty_inputs() {
    constexpr size_t kMostMixtures = 64;
    mixes_freely_ = true;
    const size_t most = covered_.size() + kMostMixtures;
    try {
      for (size_t number = 0; number < cases_.size() && covered_.size() < most; ++number) {
        if (cases_[number].failures > 0) expand(cases_[number], true, true);
      }
    } catch (const TooManyCases&) {  // NOLINT(bugprone-empty-catch): the others are said to have no code.
    }
  }

  // A batch of one is the most common call, and the least like a typical one.
  void add_program_for_one_example() {
    Call call = first_valid_.value();
    Line batches;
    std::ranges::copy_if(open_sizes_, std::back_inserter(batches),
                         [&](const Place& place) { return place.place == 0 && call.shapes()[place.input].size() > 1; });
    if (batches.empty()) return;
    const int64_t batch = call.at(batches[0]);
    batches.clear();
    std::ranges::copy_if(open_sizes_, std::back_inserter(batches),
                         [&](const Place& place) { return call.at(place) == batch; });
    call.set(batches, 1);
    add_own_program(call, batches, false);
  }

  std::string describe(const Call& call) const {
    size_t input = 0;
    return join(inputs_, ", ",
                [&](const model::Port& port) { return text("{} [{}]", port.name, join(call.shapes()[input++])); });
  }

  bool is_covered(const Call& call) {
    call.write_to(examples_);
    const auto found =
        std::ranges::find_if(covered_, [&](const ir::Guards& guards) { return guards.admit(examples_); });
    if (found == covered_.end()) return false;
    covered_.splice(covered_.begin(), covered_, found);  // The next call is much like this one.
    return true;
  }

  void add_case(const Call& call, const ir::Guards& guards, int failures, bool leads_on) {
    covered_.push_front(without_limits(guards));
    if (leads_on) cases_.push_back({call, covered_.front(), failures});
  }

  void explore(const Call& call, Generality generality, int failures = 0) {
    if (general_.size() >= kMostPrograms || covered_.size() >= kMostCases) throw TooManyCases();
    call.write_to(examples_);
    ops::Assumptions assumptions(examples_, generality);
    const bool is_first = !first_valid_;
    try {
      runtime::Program program = compile(source_, assumptions);
      if (is_first) first_valid_ = call;
      add_case(call, program.guards, 0, true);
      general_.push_back(std::move(program));
    } catch (const InvalidInput& error) {
      if (first_failure_.empty()) first_failure_ = error.what();
      const ir::Guards& guards =
          found_.refusals.emplace_back(for_inputs(assumptions.guards()), true, assumptions.failed_op()).guards;
      return add_case(call, guards, failures + 1, is_first || assumptions.pinning_op().empty());
    } catch (const Unsupported& error) {
      if (generality == Generality::kAnySizes) return explore(call, Generality::kOpenSizes, failures);
      // The message names the loops and branches around the op first.
      const std::string_view all = error.what();
      const std::string message(all.substr(std::min(all.find(assumptions.failed_op()), all.size())));
      if (is_first) throw NeedsTensorFlow({message});
      if (call.most_points() < kHugeInput && reported_.insert(assumptions.failed_op()).second)
        found_.warnings.push_back(text("there is no code for inputs such as {}: {}", describe(call), message));
      return add_case(call, found_.refusals.emplace_back(for_inputs(assumptions.guards()), false, message).guards,
                      failures + 1, false);
    }
    const std::string& op = assumptions.pinning_op();
    pinned_values_[op].insert(assumptions.pinned_values());
    if (pinned_values_[op].size() > kMostPinnedValues)
      throw NeedsTensorFlow(
          {text("{}: it needs code of its own for each size or value of an input, so that cannot stay open", op)});
  }

  std::vector<Line> lines_of(const Case& from, bool one_by_one) const {
    std::map<int64_t, Line> by_value;
    for (const Place& place : open_sizes_) by_value[from.call.at(place)].push_back(place);
    std::vector<Line> lines;
    for (const auto& [value, line] : by_value) {
      lines.push_back(line);
      for (const Place& place : std::span(line).first(one_by_one && line.size() > 1 ? line.size() : 0))
        lines.push_back({place});
    }
    for (const Place& place : from.guards.symbols) {
      if (place.is_element && place.input < std::ssize(inputs_)) lines.push_back({place});
    }
    return lines;
  }

  // A failure comes of its last questions about sizes.
  static bool is_to_blame(const Case& failure, const Line& line) {
    const std::span conditions(failure.guards.conditions);
    return std::ranges::any_of(conditions.last(std::min<size_t>(conditions.size(), 2)), [&](const auto& condition) {
      return std::ranges::any_of(line,
                                 [&](const Place& place) { return uses(failure.guards, condition.index, place); });
    });
  }

  void expand(const Case& from, bool to_zero, bool one_by_one) {
    const std::vector<Line> lines = lines_of(from, one_by_one);
    for (const Line& line : lines) follow(from, from.call, line, to_zero, one_by_one);
    if (from.failures == 0 || to_zero || !one_by_one) return;
    // A product of sizes has more ways to fit if all but one are 1.
    Line factors;
    std::ranges::copy_if(open_sizes_, std::back_inserter(factors),
                         [&](const Place& place) { return is_to_blame(from, {place}); });
    Call call = from.call;
    call.set(factors, 1);
    for (const Place& place : factors) follow(from, call, {place}, to_zero, one_by_one);
  }

  void follow(const Case& from, Call call, const Line& line, bool to_zero, bool one_by_one) {
    constexpr int kMostRepairs = 2;
    Supervision::look_now();
    const int64_t now = call.at(line[0]);
    // After a failure, only its own sizes may become empty, or stop being so. Else each mixture of empty inputs would
    // be a failure of its own.
    const bool may_change =
        line[0].is_element || (mixes_freely_ && now != 0) ||
        (to_zero && (from.failures == 0 || (from.failures <= kMostRepairs && is_to_blame(from, line))));
    for (const int64_t value : values_worth_trying(call, line, from.guards, examples_)) {
      call.set(line, value);
      if (((value == 0) != (now == 0) && !may_change) || call.is_too_large() || is_covered(call)) continue;
      // Large calls are worth a program that knows how they broadcast.
      const bool is_common = !first_valid_ || (!to_zero && !one_by_one && value > now);
      explore(call, is_common ? Generality::kOpenSizes : Generality::kAnySizes, from.failures);
    }
  }

  compiler::SegmentSource source_;
  std::span<const model::Port> inputs_;
  const compiler::Backend& backend_;
  const ops::HostShapes* host_shapes_;
  Line open_sizes_;
  std::vector<ir::Example> examples_;
  std::deque<Case> cases_;
  std::list<ir::Guards> covered_;
  std::vector<runtime::Program> general_;
  std::optional<Call> first_valid_;
  std::string first_failure_;
  std::map<std::string, std::set<Hash>> pinned_values_;  // By op.
  std::set<std::string> reported_;
  bool mixes_freely_ = false;
  Cases found_;
};

}  // namespace

Cases find_cases(const graph::Graph& function, std::span<const model::Port> inputs,
                 std::span<const ir::Argument> weights, std::span<const std::vector<Dims>> usual_shapes,
                 const compiler::Backend& backend, const ops::HostShapes* host_shapes) {
  return Search(function, inputs, weights, backend, host_shapes).run(usual_shapes);
}

}  // namespace xlalite::exporter
