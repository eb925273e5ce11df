#include "ops/core/steps.h"

#include <array>

#include "ir/rewrite.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

// The tensors that a value consists of. Any may be null.
using Parts = std::array<Tensor*, 3>;

Parts parts_of(Value& value) {
  if (value.list) return {value.list->items ? &value.list->items : nullptr, &value.list->length, &value.list->has_item};
  return {value.tensor ? &value.tensor : nullptr};
}

bool is_uniform_item(const Value& value, size_t part) {
  return part == 0 && value.list && value.list->form == List::Form::kUniform;
}

void require_same_kind(const Value& a, const Value& b) {
  if (a.list.has_value() != b.list.has_value() || a.resource != b.resource)
    throw Unsupported("a value changes its kind");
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
  for (Values* values : std::span(needed_).subspan(first_needed_)) {
    for (Value& value : *values) {
      for (size_t at = 0; Tensor * part : parts_of(value)) {
        // Such an item must be known again when the next iteration pushes it.
        const bool is_invariant =
            is_uniform_item(value, at++) && first_of_loop_ >= 0 && !reads_variable_from(*part, first_of_loop_);
        if (part == nullptr || is_invariant || is_host_value(*part)) continue;
        const Tensor source = ir::viewed_by(*part);
        if (!source->is_computed() || (source->kind == ir::TensorKind::kMap && source->body.is_constant())) continue;
        const auto [entry, is_new] = variables.try_emplace(part->hash());
        if (is_new)
          add_assignment(assignments, entry->second = lowering_.new_variable(part->type(), part->shape()), *part);
        *part = entry->second;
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
  assignments.values.push_back(value);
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
  std::vector<std::array<bool, 3>> is_carried(starts.size());
  for (size_t place = 0; place < starts.size(); ++place)
    is_carried[place][0] = place == changes.size() || (changes[place] && starts[place].tensor);
  const int outer_first = std::exchange(first_of_loop_, lowering_.next_variable);
  const int first = first_of_loop_;
  ++lowering_.loops;
  Values carried;
  Region region;
  for (bool is_settled = false; !is_settled;) {
    carried = starts;
    for (size_t place = 0; place < starts.size(); ++place) {
      for (size_t at = 0; Tensor * part : parts_of(carried[place])) {
        if (is_carried[place][at++]) *part = lowering_.new_variable(part->type(), part->shape());
      }
    }
    region = lowered_apart([&] { return with_condition(body({carried.begin(), carried.end() - 1}), condition); });
    is_settled = true;
    for (size_t place = 0; place < changes.size(); ++place) {
      Value& result = region.results.at(place);
      require_same_kind(starts[place], result);
      if (!changes[place] || !result.list) continue;
      const List before =
          std::exchange(starts[place].list.value(), widened(*starts[place].list, *result.list, first, lowering_));
      const List& start = *starts[place].list;
      const bool has_new_form = before.form != start.form;
      if (!has_new_form) result.list = widened(*result.list, start, first, lowering_);
      const List& own = carried[place].list.value();
      const std::array differs = {start.form == List::Form::kRows && (has_new_form || result.list->items != own.items),
                                  result.list->length != own.length, result.list->has_item != own.has_item};
      is_settled &= !has_new_form && before.is_dense == start.is_dense;
      for (size_t at = 0; at < differs.size(); ++at)
        is_settled &= !differs[at] || std::exchange(is_carried[place][at], true);
    }
  }
  --lowering_.loops;
  first_of_loop_ = outer_first;

  Assignments entry;
  Assignments next;
  for (size_t place = 0; place < starts.size(); ++place) {
    for (size_t at = 0; at < Parts().size(); ++at) {
      if (!is_carried[place][at]) continue;
      add_assignment(entry, *parts_of(carried[place])[at], *parts_of(starts[place])[at]);
      add_assignment(next, *parts_of(carried[place])[at], *parts_of(region.results[place])[at]);
    }
  }
  finish(steps_, lowering_.checks, std::move(entry));
  finish(region.steps, region.checks, std::move(next));
  steps_.push_back({ir::While{carried.back().tensor, std::move(region.steps), false, std::move(iterations)}});
  carried.pop_back();
  return carried;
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
  std::vector<Assignments> assignments(regions.size());
  for (size_t place = 0; place < results.size(); ++place) {
    Value& result = results[place];
    for (const Region& region : regions) {
      require_same_kind(result, region.results.at(place));
      if (result.list) result.list = widened(*result.list, region.results[place].list.value(), first, lowering_);
    }
    for (Region& region : regions) {
      if (result.list)
        region.results[place].list = widened(region.results[place].list.value(), *result.list, first, lowering_);
    }
    for (size_t at = 0; at < Parts().size(); ++at) {
      Tensor* part = parts_of(result)[at];
      const auto own = [&](Region& region) -> const Tensor& { return *parts_of(region.results[place])[at]; };
      if (part == nullptr || std::ranges::all_of(regions, [&](Region& region) { return own(region) == *part; }))
        continue;
      *part = lowering_.new_variable(part->type(), part->shape());
      for (size_t one = 0; one < regions.size(); ++one) add_assignment(assignments[one], *part, own(regions[one]));
    }
  }
  for (size_t one = 0; Region & region : regions) {
    finish(region.steps, region.checks, std::move(assignments[one++]));
    branch.cases.push_back(std::move(region.steps));
  }
  steps_.push_back({std::move(branch)});
  return results;
}

}  // namespace xlalite::ops
