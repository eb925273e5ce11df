#include "ops/control/lower.h"

#include <algorithm>

#include "base/denormals.h"
#include "ops/control/broadcast_gradients.h"
#include "ops/control/complex.h"
#include "ops/control/iterations.h"
#include "ops/control/lower_host_call.h"
#include "ops/control/nested_values.h"
#include "ops/control/node_order.h"
#include "ops/control/program_builder.h"
#include "ops/control/totals.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

constexpr int kMostRank = ir::kMaxAxes - 16;  // Leaves ids for the axes that lowerings and tiling add.
constexpr int kMostMapsInAPlace = 16;

Value argument(const graph::Node& node, Assumptions& assumptions, const Layout& layout, bool may_be_kept) {
  const auto id = static_cast<int>(node.attribute<int64_t>("index"));
  const graph::ValueType& value = node.outputs.at(0);
  const Shape shape = assumptions.input_shape(id, value.shape);
  const DType type = assumptions.input_type(id);
  if (type == DType::kOpaque) return {.resource = id, .opaque = shape};
  const auto make = node.attribute<bool>("is_weight", false) && may_be_kept ? ir::weight : ir::input;
  if (is_complex(type)) return value_in(make(id, part_type(type), joined({shape, {2}})), type);
  const Axes order = layout(type, static_cast<int>(shape.size()));
  Shape stored;
  Axes back(order.size());
  for (const int axis : order) {
    back[axis] = static_cast<int>(stored.size());
    stored.push_back(shape[axis]);
  }
  return {transposed(make(id, type, stored), back)};
}

// A packed copy doubles the memory of a weight. A loop of skinny products needs none, and beside that loop, the
// ops that read the prompt take little time. So those pack in each call. The loop still keeps what it packs itself.
std::set<int> large_weights_of_loops(const graph::Graph& function, const Assumptions& assumptions) {
  constexpr int64_t kFewBytes = 32 << 20;
  std::set<int> inputs;
  int64_t bytes = 0;
  for (int input = 0; const int id : border_of(function, "_Arg")) {
    if (function[id].attributes.contains(kIsWeightOfLoop) && is_real(assumptions.input_type(input))) {
      inputs.insert(input);
      bytes += xlalite::element_count(assumptions.example_dims(input)) * size_of(assumptions.input_type(input));
    }
    ++input;
  }
  return bytes > kFewBytes ? inputs : std::set<int>();
}

Tensor with_short_sizes(const Tensor& tensor, Assumptions& assumptions) {
  const Shape shape = assumptions.shortened(tensor.shape());
  return shape == tensor.shape() ? tensor : ir::map(shape, tensor);
}

bool may_write(const graph::Node& node) {
  const OpRule* rule = rule_of(node);
  return (rule != nullptr && rule->writes) || host_kernel_of(node) > HostKernel::kPure ||
         std::ranges::any_of(node.functions,
                             [](const auto& function) { return std::ranges::any_of(function->nodes, may_write); });
}

// Such a place stays an expression, in which the ends of a window still show their distance.
bool is_integer_math(const Tensor& tensor, int& budget) {
  return !tensor->is_computed() ||
         (--budget >= 0 && tensor->kind == ir::TensorKind::kMap && is_integer(tensor.type()) &&
          std::ranges::all_of(tensor->operands,
                              [&](const Tensor& operand) { return is_integer_math(operand, budget); }));
}

// The example of a size that the program sets is only a guess, so it is not shown.
std::string text_of_example(const Value& value, const SetSizes& sets) {
  const auto shown = [&](const Index& size) { return sets.occur_in(size) ? "?" : text("{}", example(size)); };
  return text("{}[{}]", type_of(value), join(value.tensor.shape(), ", ", shown));
}

// Nodes are lowered in an order that the graph allows, so each sees a variable as the writes before it have left it.
class Lowerer {
 public:
  Lowerer(Assumptions& assumptions, const LowerOptions& options, Lessons& lessons)
      : options_(options),
        lowering_{.assumptions = assumptions,
                  .lessons = lessons,
                  .store = std::bind_front(&ProgramBuilder::store, &builder_),
                  .read_count = std::bind_front(&Lowerer::read_size, this, ir::Atom::Kind::kCount),
                  .evaluator = {assumptions, options.is_for_gpu ? SizeEvaluator::SizeReader()
                                                                : std::bind_front(&Lowerer::read_size, this,
                                                                                  ir::Atom::Kind::kInteger)},
                  .is_for_gpu = options.is_for_gpu,
                  .is_standalone = options.is_standalone,
                  .is_for_rare_values = options.is_for_rare_values,
                  .commits = options.is_resumable} {}

  Lowered run(const graph::Graph& function) {
    Assumptions& assumptions = lowering_.assumptions;
    const std::vector<int> parameters = border_of(function, "_Arg");
    std::set<int> unkept = large_weights_of_loops(function, assumptions);
    for (int input = 0; input < std::ssize(parameters); ++input) unkept.insert(assumptions.input_same_as(input));
    Values arguments;
    for (int input = 0; input < std::ssize(parameters); ++input) {
      const graph::Node& node = function[parameters[input]];
      const Value value = argument(node, assumptions, options_.layout, !unkept.contains(input) && !options_.is_for_gpu);
      const bool is_handle = node.outputs.at(0).kind == graph::ValueType::Kind::kHandle && !value.opaque;
      const int earlier = assumptions.input_same_as(input);
      resources_.push_back(is_handle ? value : Value());
      arguments.push_back(is_handle ? Value{.resource = earlier < 0 ? input : earlier} : value);
    }
    resources_.resize(2 * parameters.size());
    if (options_.is_resumable) take_lists(function, arguments);
    Values results = call(function, std::move(arguments));
    ir::Statements statements = builder_.take_statements();
    if (options_.is_resumable) {
      std::get<ir::While>(statements.back().what).commits = true;
      give_lists(results);
    }

    Lowered lowered{{{{}, std::move(lowering_.checks)}, std::move(statements), assumptions.input_count()},
                    {},
                    {},
                    {written_.begin(), written_.end()}};
    const auto add_output = [&](const Value& value) {
      const Tensor stored = lowering_.updates.for_storing(interleaved(value));
      lowered.output_shapes.push_back(value.tensor.shape());
      lowered.output_types.push_back(type_of(value));
      lowered.program.graph.outputs.push_back(transposed(stored, options_.layout(stored.type(), stored.rank())));
    };
    for (const Value& result : results) add_output(numbers_in(result));
    for (const int input : written_) add_output(resources_[input]);
    for (int input = 0; input < std::ssize(parameters); ++input) {
      if (!resources_[sparse_mark_of(input)].tensor) continue;
      lowered.perhaps_sparse.push_back(input);
      add_output(resources_[sparse_mark_of(input)]);
    }
    return lowered;
  }

 private:
  Index read_size(ir::Atom::Kind kind, const Expr& scalar, int64_t usual) {
    return builder_.read_size(scalar, kind, usual);
  }

  int sparse_mark_of(int variable) const { return static_cast<int>(resources_.size()) / 2 + variable; }
  bool marks_sparse_ops() const { return !options_.is_standalone && !options_.is_for_gpu; }

  // A sparse op that not every call runs sets its variable's mark.
  void mark_sparse_use(const Values& inputs) {
    for (const Value& input : marks_sparse_ops() ? inputs : Values()) {
      if (input.resource < 0 || input.opaque) continue;
      Tensor& mark = resources_[sparse_mark_of(input.resource)].tensor;
      if (mark || options_.is_part) mark = filled({}, ir::boolean(true));
    }
  }

  void take_lists(const graph::Graph& function, Values& arguments) {
    auto next = static_cast<int>(arguments.size());
    const auto next_input = [&](DType type) {
      const int id = next++;
      return ir::input(id, type, lowering_.assumptions.input_shape(id, std::nullopt));
    };
    for (size_t place = 0; const int id : border_of(function, "_Arg")) {
      Value& value = arguments[place++];
      if (function[id].outputs.at(0).kind != graph::ValueType::Kind::kVariant) continue;
      if (value.opaque || value.imaginary) throw Unsupported("a list holds no real numbers");
      const Tensor length = next_input(DType::kI32);
      const Tensor marks = next_input(DType::kBool);
      value = list_of_rows(value.tensor, length, next_input(DType::kI32), marks, lowering_);
      List& list = value.list.value();
      if (!function[id].attribute<bool>(kOnlyShrinks) || !lowering_.assumptions.are_equal(list.items.dim(0), 1))
        continue;
      list.form = List::Form::kUniform;
      list.items = reshaped(list.items, tail(list.items.shape(), 1));
      list.capacity.reset();
    }
  }

  static void give_lists(Values& results) {
    for (size_t place = 0, count = results.size(); place < count; ++place) {
      const std::optional<List> list = std::exchange(results[place].list, std::nullopt);
      if (!list) continue;
      const bool is_one_row = list->form == List::Form::kUniform;
      results[place].tensor =
          is_one_row ? reshaped(list->items, inserted(list->items.shape(), 0, Index(1))) : list->items;
      results.push_back({list->length});
      results.push_back({list->has_item});
    }
  }

  const Value& numbers_in(const Value& value) const {
    if (value.list || value.is_optional || value.opaque) throw Unsupported("it takes what is no tensor of numbers");
    return value.resource >= 0 ? resources_[value.resource] : value;
  }

  Values call(const graph::Graph& function, Values arguments) {
    std::vector<int> first_slot = {0};
    for (const graph::Node& node : function.nodes)
      first_slot.push_back(first_slot.back() + static_cast<int>(node.outputs.size()));
    const auto slot_of = [&](graph::Port port) { return first_slot[port.node] + port.index; };
    std::vector<int> readers(first_slot.back());
    for (const graph::Node& node : function.nodes) {
      for (const graph::Port input : node.inputs) ++readers[slot_of(input)];
    }
    Values values(readers.size());
    const auto keep = [&](int slot, Value& value) { values[slot] = readers[slot] > 0 ? std::move(value) : Value(); };
    for (size_t place = 0; const int id : border_of(function, "_Arg")) keep(first_slot[id], arguments.at(place++));
    const ProgramBuilder::Needed needed_values(builder_, values);
    const ProgramBuilder::Needed needed_resources(builder_, resources_);

    const std::string callers = callers_;
    for (const int id : order_of(function)) {
      const graph::Node& node = function[id];
      if (node.op == "_Retval" || node.op == "_Arg") continue;
      Values inputs;
      for (const graph::Port input : node.inputs) {
        const int slot = slot_of(input);
        inputs.push_back(--readers[slot] > 0 ? values[slot] : std::exchange(values[slot], {}));
      }
      try {
        const auto label = std::make_shared<ir::Label>(callers + node.name);
        if (!node.functions.empty()) callers_ = label->op + "/";
        lowering_.node = &node;
        lowering_.label = label;
        lowering_.assumptions.note_op(text("{} ({})", node.name, node.op));
        const ir::Labelling labelling(node.functions.empty() ? label : nullptr);
        const std::span<const int> readers_of_outputs = std::span(readers).subspan(first_slot[id], node.outputs.size());
        Values outputs =
            lower_or_stand_in(node, std::move(inputs), has_complex_values(function, node), readers_of_outputs);
        if (!outputs.empty() && outputs[0].tensor)
          label->result = text_of_example(outputs[0], lowering_.assumptions.sets());
        for (int index = 0; index < std::ssize(node.outputs); ++index) keep(first_slot[id] + index, outputs.at(index));
        const auto needs_kernel = [&](const Value& value) {
          int budget = kMostMapsInAPlace;
          return value.tensor && !builder_.is_size_math(value.tensor) &&
                 (lowering_.loops == 0 || !is_integer_math(value.tensor, budget));
        };
        if (node.attributes.contains(kIsData) &&
            std::any_of(&values[first_slot[id]], &values[first_slot[id]] + node.outputs.size(), needs_kernel))
          builder_.store_needed();
      } catch (const InvalidInput& error) {
        throw InvalidInput("{} ({}): {}", node.name, node.op, error.what());
      } catch (const Error& error) {
        throw Unsupported("{} ({}): {}", node.name, node.op, error.what());
      }
    }
    callers_ = callers;
    Values results;
    for (const int id : border_of(function, "_Retval")) results.push_back(values[slot_of(function[id].inputs.at(0))]);
    return results;
  }

  // With results of unknown content in the place of those of a blocker, the later ops can show whether they are too.
  Values lower_or_stand_in(const graph::Node& node, Values inputs, bool is_complex, std::span<const int> readers) {
    const auto is_plain = [](const graph::ValueType& output) { return is_real(output.type) && output.shape; };
    if (options_.blockers == nullptr) return lower_node(node, std::move(inputs), is_complex, readers);
    const size_t known = options_.blockers->size();
    try {
      return lower_node(node, std::move(inputs), is_complex, readers);
    } catch (const Unsupported& error) {
      if (options_.blockers->size() == known)
        options_.blockers->push_back(text("{} ({}): {}", node.name, node.op, error.what()));
      if (!node.functions.empty() || !std::ranges::all_of(node.outputs, is_plain)) throw;
    }
    Values outputs;
    for (const graph::ValueType& output : node.outputs) {
      Shape shape;
      for (const int64_t size : output.shape.value())
        shape.push_back(size >= 0 ? size : lowering_.assumptions.new_set_symbol(ir::Atom::Kind::kCount, 0));
      outputs.push_back({lowering_.new_variable(output.type, shape)});
    }
    return outputs;
  }

  Values lower_node(const graph::Node& node, Values inputs, bool is_complex, std::span<const int> readers) {
    if (node.op.ends_with("PartitionedCall")) return call(*node.functions.at(0), std::move(inputs));
    if (!node.functions.empty()) return lower_control(node, std::move(inputs));
    const auto call_kernel = [&](const std::vector<Shape>& known = {}) {
      return lower_host_call(node, inputs, readers, options_.host_shapes, builder_, lowering_, known);
    };
    if (is_host_call(node) && node.op == "Const" && node.outputs.at(0).type == DType::kOpaque &&
        node.outputs[0].shape == Dims())
      return {{.opaque = Shape(), .unmade = &node}};
    if (finds_sizes(node)) {
      const ProgramBuilder::Needed needed(builder_, inputs);
      builder_.store_needed();
    } else if (is_host_call(node)) {
      return call_kernel();
    } else if (runs_as_step(node)) {
      if (is_complex || std::ranges::any_of(inputs, [](const Value& input) { return input.opaque.has_value(); }) ||
          xlalite::is_complex(node.attribute<DType>("element_dtype", DType::kOpaque)))
        throw Unsupported("its list holds no real numbers");
      return lower_list_op(node, inputs, lowering_);
    }
    if (node.op == "Assert") inputs.resize(1);  // Only TensorFlow's error needs the others.
    try {
      return lower_op(node, inputs, is_complex);
    } catch (const KernelIsBetter& better) {
      if (options_.is_standalone) throw Unsupported("only TensorFlow has a kernel for this size");
      return call_kernel(better.shapes);
    }
  }

  void check_totals_of(const graph::Node& loop, Values& inputs) {
    for (const int64_t place : loop.attribute<Dims>(kCheckedTotals, Dims())) {
      for (const Tensor* start : tensors_in(inputs.at(place))) {
        lowering_.check("a total starts with -0", start->shape(), [&](const Indices& i) {
          const Expr number = (*start)(i);
          return select(equal(number, like(number, 0)), like(number, 1) / number, like(number, 1)) > 0.0;
        });
      }
    }
  }

  // A program can read the bytes of its inputs, and not those of a host call's opaque result.
  Value integers_in(const Value& quantised, DType type) const {
    if (!quantised.opaque || quantised.resource < 0 || quantised.resource >= lowering_.assumptions.input_count())
      throw KernelIsBetter();
    return {ir::input(quantised.resource, type, *quantised.opaque)};
  }

  Values lower_op(const graph::Node& node, const Values& inputs, bool is_complex) {
    Values operands;
    if (node.attributes.contains(kStoredType))
      operands.push_back(integers_in(inputs.at(0), node.attribute<DType>(kStoredType)));
    for (const Value& input : std::span(inputs).subspan(operands.size())) operands.push_back(numbers_in(input));
    Values outputs;
    if (is_complex) {
      outputs = lower_complex_op(node, operands, lowering_);
    } else {
      std::vector<Tensor> tensors;
      for (const Value& operand : operands) {
        if (operand.imaginary) throw Unsupported("a variable holds complex numbers");
        tensors.push_back(operand.tensor);
      }
      for (const Tensor& result : OpContext::lower(node, node.op, std::move(tensors), lowering_))
        outputs.push_back({result});
    }
    for (Value& output : outputs) {
      for (Tensor* result : tensors_in(output)) {
        if (result->rank() > kMostRank) throw Unsupported("a tensor has more than {} axes", kMostRank);
        *result = with_short_sizes(*result, lowering_.assumptions);
        if (options_.fold_constants) *result = lowering_.evaluator.settled(*result);
      }
    }
    if (rule_for(node.op)->is_sparse) mark_sparse_use(inputs);
    if (!rule_for(node.op)->writes) {
      ensure(std::ranges::equal(outputs, node.outputs, {}, type_of, &graph::ValueType::type), "wrong output types");
      return outputs;
    }
    // The lowering of an op that writes gives the new values of its variables, which are its first inputs.
    std::set<int> variables;
    for (size_t place = 0; place < outputs.size(); ++place) {
      if (!variables.insert(inputs.at(place).resource).second) throw InvalidInput("it has one variable twice");
      resources_.at(inputs[place].resource) = outputs[place];
    }
    written_.merge(variables);
    return {};
  }

  // With a fallback, the choice is not worth a guard.
  bool may_decide(const Tensor& choice) {
    return options_.is_standalone && choice.rank() == 0 && lowering_.evaluator.follows_from_sizes(choice);
  }

  std::optional<int64_t> decided_by_sizes(const graph::Node& node, const Tensor& choice) {
    if (choice->kind == ir::TensorKind::kConstant) return choice->literal->at(0).as_int();
    if (!may_decide(choice)) return std::nullopt;
    if (lowering_.lessons.decided_branches.contains(&node)) return lowering_.evaluator.pinned(choice).at(0).as_int();
    try {
      const Index chosen = lowering_.evaluator.integers(choice, SizeEvaluator::Reach::kGuarded).at(0);
      return chosen.is_constant() ? std::optional(chosen.constant_term()) : std::nullopt;
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  }

  // To a loop or a branch, the resource variables that it writes are more arguments and more results.
  Values lower_control(const graph::Node& node, Values inputs) {
    std::vector<bool> changes(inputs.size());
    std::set<int> written;
    for (const int64_t place : node.attribute<Dims>(kChangedInputs)) {
      changes.at(place) = true;
      if (inputs[place].opaque) throw Unsupported("it changes what is no tensor of numbers");
      if (inputs[place].resource >= 0) written.insert(inputs[place].resource);
    }
    for (const int64_t place : marks_sparse_ops() ? node.attribute<Dims>(kSparseInputs) : Dims()) {
      if (inputs.at(place).resource < 0 || inputs[place].opaque) continue;
      Tensor& mark = resources_[*written.insert(sparse_mark_of(inputs[place].resource)).first].tensor;
      if (!mark) mark = filled({}, ir::boolean(false));
    }
    const auto with_resources = [&](Values values) {
      for (const int resource : written) values.push_back(std::exchange(resources_[resource], {}));
      return values;
    };
    const auto without_resources = [&](Values values) {
      const size_t own = values.size() - written.size();
      for (size_t place = own; const int resource : written) resources_[resource] = values[place++];
      values.resize(own);
      return values;
    };
    std::vector<ProgramBuilder::Function> functions;
    for (const auto& function : node.functions)
      functions.emplace_back(
          [&](Values values) { return with_resources(call(*function, without_resources(std::move(values)))); });

    if (node.op.ends_with("While")) {
      if (std::ranges::any_of(node.functions[0]->nodes, may_write))
        throw Unsupported("its condition may write a variable");
      if (options_.is_standalone && std::ranges::none_of(node.functions[0]->nodes, begins_a_statement) &&
          decided_by_sizes(node, call(*node.functions[0], inputs).at(0).tensor) == 0)
        return inputs;
      // Each iteration would start from that list again, and find the shape that the one before has set.
      for (size_t place = 0; place < inputs.size(); ++place) {
        if (!changes[place] && inputs[place].list && inputs[place].list->has_shape)
          throw Unsupported("a list has items of several shapes");
      }
      check_totals_of(node, inputs);
      bound_lists_of(node, changes, inputs, lowering_);
      const auto condition = [&](Values values) { return Values{functions[0](std::move(values)).at(0)}; };
      const std::optional<Iterations> iterations = iterations_of(node, changes, inputs, lowering_);
      changes.resize(changes.size() + written.size(), true);
      Values results =
          without_resources(builder_.add_loop(with_resources(std::move(inputs)), changes, condition, functions.at(1),
                                              iterations ? std::optional(iterations->count) : std::nullopt));
      // The loop of a gradient runs as often, and can then know that too.
      for (const int64_t place : iterations ? iterations->counters : Dims()) {
        Tensor& counter = results[place].tensor;
        const int64_t most = counter.type() == DType::kI32 ? INT32_MAX : INT64_MAX / 2;
        if (lowering_.assumptions.assume_non_negative(most - iterations->count))
          counter = ir::sizes(counter.type(), {}, {iterations->count});
      }
      return results;
    }
    const Tensor given = numbers_in(inputs.at(0)).tensor;
    if (given.rank() != 0 || (given.type() != DType::kBool && given.type() != DType::kI32))
      throw Unsupported("its condition is no scalar");
    // If takes its first function for true, and Case its last for any number that names no other.
    const Expr number = cast(DType::kI32, given.type() == DType::kBool ? ~given({}) : given({}));
    const auto last = static_cast<double>(functions.size() - 1);
    const Tensor choice =
        lowering_.evaluator.settled(filled({}, select((number >= 0.0) & (number < last), number, last)));
    Values arguments = with_resources({inputs.begin() + 1, inputs.end()});
    if (const std::optional<int64_t> chosen = decided_by_sizes(node, choice))
      return without_resources(functions.at(*chosen)(std::move(arguments)));
    try {
      return without_resources(builder_.add_branch(choice, std::move(arguments), functions));
    } catch (const Error&) {
      // A case may be invalid for the sizes that rule it out, or the cases may differ in a rank.
      if (!may_decide(choice)) throw;
      lowering_.lessons.decided_branches.insert(&node);
      throw LowerAgain();
    }
  }

  const LowerOptions& options_;
  Lowering lowering_;
  ProgramBuilder builder_{lowering_};
  Values resources_;  // The value of each input that is a variable, and then for each its mark of a sparse op, if any.
  std::set<int> written_;
  std::string callers_;  // The loops, branches and calls around the function that is lowered next, as in `while/cond/`.
};

}  // namespace

std::vector<int> row_major(DType /*type*/, int rank) { return all_axes(rank); }

Lowered lower(const graph::Graph& function, Assumptions& assumptions, const LowerOptions& options) {
  const FlushDenormals flush;  // Constants fold as they would at run time.
  constexpr int kMostRounds = 3;
  // A round that finds two symbols equal is right as it is, but the next one fuses better.
  const bool is_general = assumptions.generality() == Generality::kAnySizes && !options.is_for_gpu;
  const graph::Graph general = is_general ? with_sums_to_shapes(function) : graph::Graph();
  Lessons lessons;
  for (int round = 1;;) {
    assumptions.begin(options.is_for_gpu, options.is_standalone);
    if (options.blockers != nullptr) options.blockers->clear();
    try {
      Lowered lowered = Lowerer(assumptions, options, lessons).run(is_general ? general : function);
      if (round++ == kMostRounds || !assumptions.has_learned()) return lowered;
    } catch (const LowerAgain&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace xlalite::ops
