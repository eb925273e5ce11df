#include "ops/core/steps.h"

#include "ir/rewrite.h"
#include "ops/core/helpers.h"
#include "ops/core/nested_values.h"

namespace xlalite::ops {
namespace {

bool is_uniform_item(const Value& value, size_t part) {
  return part == 0 && value.list && value.list->form == List::Form::kUniform;
}

bool may_count(const Tensor& tensor) {
  const Index elements = element_count(tensor.shape());
  return kSizeTypes.contains(tensor.type()) && elements.is_constant() &&
         elements.constant_term() <= ir::kMostHostElements;
}

void require_same_kind(const Value& a, const Value& b) {
  if (a.list.has_value() != b.list.has_value() || a.is_optional != b.is_optional || a.resource != b.resource ||
      a.unmade != b.unmade || bool{a.imaginary} != bool{b.imaginary})
    throw Unsupported("a value changes its kind");
}

// For each part of a value, whether a loop carries it.
using Carried = std::array<bool, 3>;

std::vector<Carried> first_guess(std::span<Value> value, bool changes) {
  std::vector<Carried> is_carried;
  for (const Value* node : nodes_of(value)) is_carried.push_back({changes && node->tensor, changes && node->imaginary});
  return is_carried;
}

// Whether what the body gives for `own` can take its place. If not, `start` and `is_carried` learn from it.
bool fits(Value& start, Value& own, Value& result, std::vector<Carried>& is_carried, int first, Lowering& lowering) {
  if (adopt_form(start, result, first, lowering)) {
    is_carried = first_guess({&start, 1}, true);
    return false;
  }
  adopt_form(result, start, first, lowering);
  const std::vector<Value*> owns = nodes_of({&own, 1});
  const std::vector<Value*> results = nodes_of({&result, 1});
  bool is_settled = true;
  for (size_t node = 0; Value * value : nodes_of({&start, 1})) {
    require_same_kind(*value, *results[node]);
    Carried& carries = is_carried[node];
    const std::optional<List>& given = owns[node]->list;
    std::optional<List>& next = results[node++]->list;
    if (!value->list || !given || !next) continue;
    const List before = std::exchange(*value->list, widened(*value->list, *next, first, lowering));
    const List& list = *value->list;
    const bool has_new_form = before.form != list.form;
    if (!has_new_form) next = widened(*next, list, first, lowering);
    const Carried differs = {list.form == List::Form::kRows && (has_new_form || next->items != given->items),
                             next->length != given->length, next->has_item != given->has_item};
    is_settled &= !has_new_form && before.is_dense == list.is_dense;
    for (size_t at = 0; at < differs.size(); ++at) is_settled &= !differs[at] || std::exchange(carries[at], true);
  }
  return is_settled;
}

}  // namespace

bool StepBuilder::is_host_value(const Tensor& tensor) {
  if (const auto known = host_values_.find(tensor.hash()); known != host_values_.end()) return known->second;
  const Index work = element_count(tensor->has_free_loops() ? ir::extents_of(tensor->axes) : tensor.shape());
  const bool is_one =
      !is_float(tensor.type()) && !lowering_.assumptions.is_variable(tensor) && work.is_constant() &&
      work.constant_term() <= ir::kMostHostElements &&
      std::ranges::all_of(tensor->operands, [&](const Tensor& operand) { return is_host_value(operand); });
  return host_values_[tensor.hash()] = is_one;
}

void StepBuilder::store_needed() {
  Assignments assignments;
  HashMap<Tensor> variables;
  const auto store = [&](Tensor& part) {
    const Tensor source = ir::viewed_by(part);
    if (!source->is_computed() || (source->kind == ir::TensorKind::kMap && source->body.is_constant())) return;
    const auto [entry, is_new] = variables.try_emplace(part.hash());
    if (is_new) add_assignment(assignments, entry->second = lowering_.new_variable(part.type(), part.shape()), part);
    if (lowering_.sets_sizes && may_count(part)) lowering_.host.counters().values[entry->second->id] = part;
    part = entry->second;
  };
  for (Values* values : std::span(needed_).subspan(first_needed_)) {
    for (Value* value : nodes_of(*values)) {
      for (size_t at = 0; Tensor * part : parts_of(*value)) {
        // Such an item must be known again when the next iteration pushes it.
        const bool is_invariant =
            is_uniform_item(*value, at++) && first_of_loop_ >= 0 && !reads_variable_from(*part, first_of_loop_);
        if (part == nullptr || is_invariant || is_host_value(*part)) continue;
        // An updated slice may be stacked with its neighbours again, and then only its new rows are written.
        std::optional<Update> update = lowering_.loops > 0 ? lowering_.updates.find(*part) : std::nullopt;
        if (update && is_slice(update->base)) {
          store(update->keys);
          store(update->values);
          *part = reshaped(update->scatter(), part->shape());
        } else {
          store(*part);
        }
      }
    }
  }
  finish(steps_, lowering_.checks, std::move(assignments));
}

void StepBuilder::add_assignment(Assignments& assignments, const Tensor& variable, const Tensor& value) {
  if (variable.type() != value.type() || !lowering_.assumptions.are_equal_shapes(variable.shape(), value.shape()))
    throw Unsupported("a value changes from {}{} to {}{}", variable.type(), variable.shape(), value.type(),
                      value.shape());
  assignments.variables.push_back(variable);
  assignments.values.push_back(lowering_.updates.for_storing(value));
}

void StepBuilder::finish(ir::Steps& steps, std::vector<Tensor>& checks, Assignments assignments) {
  if (checks.empty() && assignments.values.empty()) return;
  steps.push_back(
      {ir::Assign{{std::move(assignments.values), std::exchange(checks, {})}, std::move(assignments.variables)}});
}

StepBuilder::Region StepBuilder::lowered_apart(const std::function<Values()>& lower) {
  Region region{take_steps(), std::exchange(lowering_.checks, {}), {}};
  const size_t first_needed = std::exchange(first_needed_, needed_.size());
  region.results = lower();
  first_needed_ = first_needed;
  std::swap(region.steps, steps_);
  std::swap(region.checks, lowering_.checks);
  return region;
}

Values StepBuilder::with_condition(Values values, const Function& condition) {
  const Needed needed(*this, values);
  const Values result = condition(values);
  if (result.size() != 1 || !result[0].tensor || result[0].tensor.type() != DType::kBool ||
      result[0].tensor.rank() != 0)
    throw Unsupported("its condition is no boolean scalar");
  values.push_back(result[0]);
  return values;
}

Values StepBuilder::add_loop(Values starts, const std::vector<bool>& changes, const Function& condition,
                             const Function& body, std::optional<Index> iterations) {
  starts = with_condition(std::move(starts), condition);
  {
    const Needed needed(*this, starts);
    store_needed();
  }
  // A tensor is carried if it may change. A list shows by its use which form it needs and which of its parts change, so
  // the body is lowered until it has shown no more. The condition comes last.
  std::vector<std::vector<Carried>> is_carried;
  for (size_t place = 0; place < starts.size(); ++place)
    is_carried.push_back(first_guess({&starts[place], 1}, place == changes.size() || changes[place]));
  const int outer_first = std::exchange(first_of_loop_, lowering_.next_variable);
  const int first = first_of_loop_;
  const bool sets_sizes = ++lowering_.loops == 1 && lowering_.sets_sizes;
  const auto for_each_carried = [&](Values& values, const std::function<void(Tensor&)>& visit) {
    for (size_t place = 0; place < values.size(); ++place) {
      for (size_t node = 0; Value * value : nodes_of({&values[place], 1})) {
        for (size_t at = 0; Tensor * part : parts_of(*value)) {
          if (is_carried[place][node][at++]) visit(*part);
        }
        ++node;
      }
    }
  };
  Values carried;
  Region region;
  for (bool is_settled = false; !is_settled;) {
    carried = starts;
    for_each_carried(carried, [&](Tensor& part) {
      const Tensor start = ir::viewed_by(std::exchange(part, lowering_.new_variable(part.type(), part.shape())));
      if (sets_sizes && may_count(part) && start->kind == ir::TensorKind::kInput &&
          !lowering_.assumptions.is_variable(start))
        lowering_.host.counters().inputs[part->id] = start->id;
    });
    region = lowered_apart([&] { return with_condition(body({carried.begin(), carried.end() - 1}), condition); });
    is_settled = true;
    for (size_t place = 0; place < changes.size(); ++place) {
      Value& result = region.results.at(place);
      require_same_kind(starts[place], result);
      if (changes[place])
        is_settled &= fits(starts[place], carried[place], result, is_carried[place], first, lowering_);
    }
  }
  --lowering_.loops;
  first_of_loop_ = outer_first;

  std::vector<Tensor> variables;
  for_each_carried(carried, [&](Tensor& variable) { variables.push_back(variable); });
  const auto assignments_of = [&](Values& values) {
    Assignments assignments;
    for_each_carried(values,
                     [&](Tensor& value) { add_assignment(assignments, variables[assignments.values.size()], value); });
    return assignments;
  };
  Assignments entry = assignments_of(starts);
  Assignments next = assignments_of(region.results);
  finish(steps_, lowering_.checks, std::move(entry));
  finish(region.steps, region.checks, std::move(next));
  if (sets_sizes) begin_with_set(region.steps);
  steps_.push_back({ir::While{carried.back().tensor, std::move(region.steps), false, std::move(iterations)}});
  carried.pop_back();
  return carried;
}

// A symbol that only an earlier lowering of the body has asked for keeps its value.
void StepBuilder::begin_with_set(ir::Steps& body) {
  ir::Assign assign;
  ir::Set set{.limits = lowering_.assumptions.limits_of_moving_symbols()};
  const HashMap<HostValues::Counters::Element>& elements = lowering_.host.counters().elements;
  const std::set<int> carried = ir::assigned_in(std::span(body).last(1));
  HashMap<Index> values;
  const auto value_of = [&](const ir::AtomPtr& atom) {
    return values.try_emplace(Index(atom).hash(), Index(atom)).first->second;
  };
  for (const Index& symbol : lowering_.assumptions.moving_symbols()) {
    Index value = map_atoms(lowering_.assumptions.definition_of(symbol), value_of);
    if (const auto found = elements.find(symbol.hash()); found != elements.end()) {
      const auto& [variable, offset] = found->second;
      if (!carried.contains(variable->id)) continue;
      value = Index::of_value(variable(ir::unflatten(offset, variable.shape()))) + 1;
    }
    assign.graph.outputs.push_back(filled({}, index_value(values[symbol.hash()] = value)));
    set.symbols.push_back(symbol);
    set.values.push_back(lowering_.new_variable(DType::kI64, {}));
  }
  assign.variables = set.values;
  if (!set.symbols.empty()) body.insert(body.begin(), {{std::move(assign)}, {std::move(set)}});
}

void StepBuilder::add_host_call(ir::Host host, Values operands) {
  {
    const Needed needed(*this, operands);
    store_needed();
  }
  Assignments assignments;
  for (const Value& operand : operands) {
    Tensor& stored = host.reads.emplace_back(ir::viewed_by(operand.tensor));
    if (!stored->is_computed()) continue;
    stored = lowering_.new_variable(stored.type(), operand.tensor.shape());
    add_assignment(assignments, stored, operand.tensor);
  }
  finish(steps_, lowering_.checks, std::move(assignments));
  steps_.push_back({std::move(host)});
}

Values StepBuilder::add_branch(const Tensor& choice, Values arguments, std::span<const Function> cases) {
  arguments.push_back({choice});
  {
    const Needed needed(*this, arguments);
    store_needed();
  }
  ir::Branch branch{lowering_.new_variable(DType::kI32, {}), {}};
  finish(steps_, lowering_.checks, {{arguments.back().tensor}, {branch.choice}});
  arguments.pop_back();
  const int first = lowering_.next_variable;
  std::vector<Region> regions;
  for (const Function& lower : cases) regions.push_back(lowered_apart([&] { return lower(arguments); }));

  Values results = regions[0].results;
  std::vector<std::vector<Value*>> own_nodes;
  for (size_t place = 0; place < results.size(); ++place) {
    for (const Region& region : regions) adopt_form(results[place], region.results.at(place), first, lowering_);
    for (Region& region : regions) adopt_form(region.results[place], results[place], first, lowering_);
  }
  for (Region& region : regions) own_nodes.push_back(nodes_of(region.results));
  std::vector<Assignments> assignments(regions.size());
  for (size_t node = 0; Value * result : nodes_of(results)) {
    for (const std::vector<Value*>& own : own_nodes) {
      require_same_kind(*result, *own.at(node));
      if (result->list) result->list = widened(*result->list, own[node]->list.value(), first, lowering_);
    }
    for (const std::vector<Value*>& own : own_nodes) {
      if (result->list) own[node]->list = widened(own[node]->list.value(), *result->list, first, lowering_);
    }
    for (size_t at = 0; Tensor * part : parts_of(*result)) {
      const auto part_in = [&, at = at++](const std::vector<Value*>& own) { return *parts_of(*own[node])[at]; };
      if (part == nullptr || std::ranges::all_of(own_nodes, [&](const auto& own) { return part_in(own) == *part; }))
        continue;
      *part = lowering_.new_variable(part->type(), part->shape());
      for (size_t one = 0; one < regions.size(); ++one)
        add_assignment(assignments[one], *part, part_in(own_nodes[one]));
    }
    ++node;
  }
  for (size_t one = 0; Region & region : regions) {
    finish(region.steps, region.checks, std::move(assignments[one++]));
    branch.cases.push_back(std::move(region.steps));
  }
  steps_.push_back({std::move(branch)});
  return results;
}

}  // namespace xlalite::ops
