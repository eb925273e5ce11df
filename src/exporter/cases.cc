#include "exporter/cases.h"

#include <algorithm>

#include "bridge/variables.h"

namespace xlalite::exporter {
namespace {

using ops::Generality;
using Shapes = std::vector<Dims>;

constexpr size_t kMostAnswers = 32;
constexpr size_t kMostUnusualQuestions = 3;  // Each may double the number of general programs.

// Distinct for each axis, so that only sizes that belong together are equal. A plan for a small batch or a short text
// suits a large one too, which does not hold the other way round. Each size but the batch is rounded up to `unit`.
Shapes typical_shapes(std::span<const model::Port> inputs, std::span<const Shapes> usual_shapes, int64_t unit) {
  const bool has_batches = std::ranges::any_of(inputs, [](const model::Port& input) { return input.dims->size() > 1; });
  Shapes shapes;
  for (const model::Port& input : inputs) {
    Dims& dims = shapes.emplace_back(input.dims.value());
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      const int64_t usual = usual_shapes.empty() ? 0 : usual_shapes.back()[shapes.size() - 1][axis];
      const int64_t guess = axis == 0 ? (has_batches ? 4 : 1024) : (dims.size() > 3 ? 132 : 36) - 4 * axis;
      const int64_t step = axis == 0 && has_batches ? 1 : unit;
      if (dims[axis] < 0) dims[axis] = usual > 1 ? usual : (guess + step - 1) / step * step;
    }
  }
  return shapes;
}

class CaseCompiler {
 public:
  CaseCompiler(const graph::Graph& function, std::span<const model::Port> inputs, std::span<const ir::Argument> weights,
               const compiler::Options& options)
      : source_{.function = function, .has_control_flow = true}, inputs_(inputs), options_(options) {
    for (const model::Port& port : inputs) examples_.push_back({port.type, {}, std::nullopt});
    std::ranges::transform(weights, std::back_inserter(examples_), ir::Example::of);
    // A value that an example has counts as a constant.
    for (const int input : bridge::written_arguments(function)) {
      examples_.at(input).values.reset();
      examples_[input].last.reset();
    }
  }

  Cases run(std::span<const Shapes> usual_shapes) && {
    use(typical_shapes(inputs_, usual_shapes, 1));
    if (!add_general_programs(kMostUnusualQuestions)) add_general_programs(0);
    const auto is_open = [](const model::Port& input) { return std::ranges::count(input.dims.value(), -1) > 0; };
    if (std::ranges::any_of(inputs_, is_open)) {
      for (const Shapes& shapes : usual_shapes) add_example(shapes);
      add_programs_for_typical_sizes(usual_shapes);
    } else if (!general_[0].executable.layout.plan.sets.empty()) {
      add_fast_program(typical_shapes(inputs_, {}, 1), {});
    }
    std::ranges::move(general_, std::back_inserter(found_.programs));
    return std::move(found_);
  }

 private:
  void use(const Shapes& shapes) {
    for (size_t input = 0; input < shapes.size(); ++input) examples_[input].dims = shapes[input];
  }

  // The weights have the same shapes in every call.
  ir::Guards for_inputs(ir::Guards guards) const {
    const size_t count = std::min(guards.shapes.size(), inputs_.size());
    guards.shapes.resize(count);
    guards.types.resize(count);
    guards.same_as.resize(count);
    return guards;
  }

  runtime::CompiledProgram compile(const compiler::SegmentSource& source, ops::Assumptions& assumptions,
                                   std::vector<std::string>* blockers = nullptr) const {
    compiler::Options options = options_;
    options.blockers = blockers;
    runtime::CompiledProgram program = compiler::compile(source, assumptions, options);
    for (size_t output = program.output_shapes.size() - program.written.size(); const int input : program.written) {
      const Dims& dims = examples_[input].dims;
      if (program.output_shapes[output++] != ir::Shape(dims.begin(), dims.end()))
        throw Unsupported("a variable changes its shape");
    }
    program.guards = for_inputs(std::move(program.guards));
    return program;
  }

  // Each answer that a lowering has chosen freely is turned round in a later one. So every call meets its own answers.
  // Returns false if there are too many answers, and leaving out the unusual questions may help.
  bool add_general_programs(size_t unusual_questions) {
    general_.clear();
    found_.requirements.clear();
    std::string first_failure;
    std::vector<std::vector<ops::Decision>> paths(1);
    for (size_t path = 0; path < paths.size(); ++path) {
      ops::Assumptions assumptions(examples_, Generality::kAnySizes, paths[path]);
      assumptions.allow_unusual_questions(unusual_questions);
      std::vector<std::string> blockers;
      const auto refuse_its_calls = [&](const Error& error) {
        if (first_failure.empty()) first_failure = error.what();
        ir::Guards& guards = found_.requirements.emplace_back(for_inputs(assumptions.guards()));
        guards.conditions.push_back({ir::Guards::Condition::Kind::kNonNegative, -1, assumptions.op()});
      };
      const auto stop_at_blockers = [&] {
        if (!blockers.empty() && !assumptions.has_unusual_case()) throw NeedsTensorFlow(blockers);
      };
      try {
        found_.requirements.push_back(general_.emplace_back(compile(source_, assumptions, &blockers)).guards);
      } catch (const InvalidInput& error) {
        stop_at_blockers();
        refuse_its_calls(error);
      } catch (const Unsupported& error) {
        stop_at_blockers();
        if (!assumptions.has_unusual_case()) throw;
        refuse_its_calls(error);
      }
      const std::vector<ops::Decision>& taken = assumptions.decisions();
      for (auto decision = taken.begin() + std::ssize(paths[path]); decision != taken.end(); ++decision) {
        paths.emplace_back(taken.begin(), decision + 1).back().answer = !decision->answer;
        if (paths.size() > kMostAnswers && unusual_questions > 0) return false;
        if (paths.size() > kMostAnswers)
          throw NeedsTensorFlow(
              {text("{}: it and earlier ops need more than {} programs for the open sizes, so fix some "
                    "in the signature",
                    decision->op, kMostAnswers)});
      }
    }
    if (general_.empty()) throw InvalidInput("the model fails for every size, as in {}", first_failure);
    return true;
  }

  bool is_valid(const Shapes& shapes) {
    use(shapes);
    return std::ranges::any_of(general_,
                               [&](const runtime::CompiledProgram& one) { return one.guards.admit(examples_); });
  }

  // It takes the sizes in `fixed` that are not -1 as constants. The general program takes what this one cannot.
  std::optional<std::string> add_fast_program(const Shapes& shapes, const Shapes& fixed) {
    compiler::SegmentSource source = source_;
    const std::vector<int> arguments = border_of(source.function, "_Arg");
    for (size_t input = 0; input < fixed.size(); ++input)
      source.function.nodes[arguments[input]].outputs[0].shape = fixed[input];
    use(shapes);
    ops::Assumptions assumptions(examples_, Generality::kOpenSizes);
    try {
      found_.programs.push_back(compile(source, assumptions));
    } catch (const InvalidInput& error) {
      return error.what();
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
    }
    return std::nullopt;
  }

  void add_example(const Shapes& shapes) {
    const std::optional<std::string> failure = add_fast_program(shapes, shapes);
    if (!failure || is_valid(shapes)) return;
    size_t input = 0;
    const auto describe = [&](const model::Port& port) { return text("{} [{}]", port.name, join(shapes[input++])); };
    throw InvalidInput("the model fails for {}: {}", join(inputs_, ", ", describe), *failure);
  }

  // Patches and strides often need sizes that are multiples of these.
  void add_programs_for_typical_sizes(std::span<const Shapes> usual_shapes) {
    for (const int64_t unit : {1, 32, 224, 240, 1680}) {
      const Shapes shapes = typical_shapes(inputs_, usual_shapes, unit);
      if (!is_valid(shapes)) continue;
      if (usual_shapes.empty()) add_program_for_one_example(shapes);
      add_fast_program(shapes, {});
      return;
    }
  }

  // A batch of one is the most common call, and the least like a typical one.
  void add_program_for_one_example(Shapes shapes) {
    Shapes fixed;
    bool has_batches = false;
    for (const model::Port& input : inputs_) {
      Dims& dims = fixed.emplace_back(input.dims.value());
      if (dims.empty() || dims[0] >= 0) continue;
      has_batches |= dims.size() > 1;
      dims[0] = shapes[fixed.size() - 1][0] = 1;
    }
    if (has_batches) add_fast_program(shapes, fixed);
  }

  compiler::SegmentSource source_;
  std::span<const model::Port> inputs_;
  const compiler::Options& options_;
  std::vector<ir::Example> examples_;
  std::vector<runtime::CompiledProgram> general_;
  Cases found_;
};

}  // namespace

Cases find_cases(const graph::Graph& function, std::span<const model::Port> inputs,
                 std::span<const ir::Argument> weights, std::span<const std::vector<Dims>> usual_shapes,
                 const compiler::Backend& backend, const ops::HostShapes* host_shapes) {
  return CaseCompiler(function, inputs, weights,
                      {.backend = backend, .host_shapes = host_shapes, .is_standalone = true})
      .run(usual_shapes);
}

}  // namespace xlalite::exporter
