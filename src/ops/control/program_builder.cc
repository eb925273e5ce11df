#include "ops/control/program_builder.h"

#include <utility>

#include "ir/rewrite.h"
#include "ops/control/nested_values.h"
#include "ops/core/helpers.h"

namespace xlalite::ops {
namespace {

bool is_uniform_item(const Value& value, size_t part) {
  return part == 0 && value.list && value.list->form == List::Form::kUniform;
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
    is_carried = first_guess({&start, 1}, /*changes=*/true);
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

// A tensor that each iteration cuts to some of its rows, as `x = x[1:]` does. It stays where it is, as in TensorFlow,
// and the loop only sets which rows are left.
struct RowsLeft {
  Tensor in(const Tensor& whole) const {
    return ir::map(with(whole.shape(), 0, count), [&](const Indices& i) { return whole(with(i, 0, first + i[0])); });
  }

  Index first;
  Index count;
};

}  // namespace

bool ProgramBuilder::is_size_math(const Tensor& tensor) {
  if (const auto known = is_size_math_.find(tensor.hash()); known != is_size_math_.end()) return known->second;
  const Index work = element_count(tensor->has_free_loops() ? ir::extents_of(tensor->axes) : tensor.shape());
  const bool is_one =
      !is_float(tensor.type()) && !lowering_.assumptions.is_variable(tensor) && work.is_constant() &&
      work.constant_term() <= ir::kMostSizeElements &&
      std::ranges::all_of(tensor->operands, [&](const Tensor& operand) { return is_size_math(operand); });
  return is_size_math_[tensor.hash()] = is_one;
}

void ProgramBuilder::store_needed() {
  Assignments assignments;
  HashMap<Tensor> variables;
  const auto store = [&](Tensor& part) {
    const Tensor source = ir::viewed_by(part);
    if (!source->is_computed() || (source->kind == ir::TensorKind::kMap && source->body.is_constant())) return;
    const auto [entry, is_new] = variables.try_emplace(part.hash());
    if (is_new) {
      add_assignment(assignments, entry->second = lowering_.new_variable(part.type(), part.shape()), part);
      lowering_.evaluator.note_stored(entry->second, part);
    }
    part = entry->second;
  };
  for (Values* values : std::span(needed_).subspan(first_needed_)) {
    for (Value* value : nodes_of(*values)) {
      for (size_t at = 0; Tensor * part : parts_of(*value)) {
        // Such an item must be known again when the next iteration pushes it.
        const bool is_invariant = is_uniform_item(*value, at++) && first_of_loop_ >= 0 &&
                                  !lowering_.assumptions.sets().changes_from(*part, first_of_loop_);
        if (part == nullptr || is_invariant || is_size_math(*part)) continue;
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
  finish(statements_, lowering_.checks, std::move(assignments));
}

Tensor ProgramBuilder::store(const Tensor& tensor) {
  if (!tensor->is_computed()) return tensor;
  Tensor variable = lowering_.new_variable(tensor.type(), tensor.shape());
  std::vector<Tensor> no_checks;
  finish(statements_, no_checks, {{tensor}, {variable}});
  return variable;
}

Index ProgramBuilder::read_size(const Expr& scalar, ir::Atom::Kind kind, int64_t usual) {
  const Tensor variable = store(filled({}, cast(DType::kI64, scalar)));
  Index symbol = lowering_.assumptions.new_set_symbol(kind, usual);
  lowering_.assumptions.sets().read(symbol, variable);
  return symbol;
}

ir::Statements ProgramBuilder::take_statements() {
  lowering_.assumptions.sets().flush(statements_);
  return std::exchange(statements_, {});
}

void ProgramBuilder::add_assignment(Assignments& assignments, const Tensor& variable, const Tensor& value) {
  Shape shape = value.shape();
  if (const auto open = open_sizes_.find(variable->id); open != open_sizes_.end()) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index& symbol = open->second.at(axis);
      if (symbol == 0 || symbol == shape[axis]) continue;
      assignments.add_sizes({symbol}, {std::exchange(shape[axis], symbol)});
    }
  }
  if (variable.type() != value.type() || !lowering_.assumptions.are_equal_shapes(variable.shape(), shape))
    throw Unsupported("a value changes from {}{} to {}{}", variable.type(), variable.shape(), value.type(),
                      value.shape());
  assignments.variables.push_back(variable);
  assignments.values.push_back(lowering_.updates.for_storing(value));
}

void ProgramBuilder::finish(ir::Statements& statements, std::vector<Tensor>& checks, Assignments assignments) {
  SetSizes& sets = lowering_.assumptions.sets();
  sets.flush(statements);
  if (checks.empty() && assignments.values.empty()) return;
  statements.push_back(
      {ir::Assign{{std::move(assignments.values), std::exchange(checks, {})}, std::move(assignments.variables)}});
  // One new size may follow from the old value of another, so all are computed before any is set.
  for (Index& size : assignments.sizes) {
    if (assignments.sizes.size() == 1 || !sets.occur_in(size)) continue;
    const Index saved = lowering_.assumptions.new_set_symbol(ir::Atom::Kind::kCount, example(size));
    sets.set(saved, std::exchange(size, saved));
  }
  for (size_t at = 0; const Index& symbol : assignments.symbols) sets.set(symbol, assignments.sizes[at++]);
  sets.flush(statements);
}

// Gives `shape` and `open` a symbol for each further axis along which the value may have another size. True if there is
// one.
bool ProgramBuilder::open_axes_that_differ(Shape& shape, Shape& open, const Tensor& value) {
  if (shape.size() != value.shape().size())
    throw Unsupported("a value changes from the shape {} to {}", shape, value.shape());
  open.resize(shape.size());
  bool has_opened = false;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (open[axis] != 0 || lowering_.assumptions.surely_equal(shape[axis], value.dim(axis))) continue;
    shape[axis] = open[axis] = lowering_.assumptions.new_set_symbol(
        ir::Atom::Kind::kCount, std::max(example(shape[axis]), example(value.dim(axis))));
    has_opened = true;
  }
  return has_opened;
}

ProgramBuilder::Region ProgramBuilder::lowered_apart(const std::function<Values()>& lower) {
  Region region{take_statements(), std::exchange(lowering_.checks, {}), {}};
  const size_t first_needed = std::exchange(first_needed_, needed_.size());
  SetSizes& sets = lowering_.assumptions.sets();
  sets.enter_body();
  region.results = lower();
  sets.flush(statements_);
  sets.leave_body();
  first_needed_ = first_needed;
  std::swap(region.statements, statements_);
  std::swap(region.checks, lowering_.checks);
  return region;
}

Values ProgramBuilder::with_condition(Values values, const Function& condition) {
  const Needed needed(*this, values);
  const Values result = condition(values);
  if (result.size() != 1 || !result[0].tensor || result[0].tensor.type() != DType::kBool ||
      result[0].tensor.rank() != 0)
    throw Unsupported("its condition is no boolean scalar");
  values.push_back(result[0]);
  return values;
}

Values ProgramBuilder::add_loop(Values starts, const std::vector<bool>& changes, const Function& condition,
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
  const bool commits = ++lowering_.loops == 1 && lowering_.commits;
  // A tensor also shows along which axes its size changes.
  std::vector<Shape> shapes(starts.size());
  std::vector<Shape> open(starts.size());
  const auto is_plain = [&](size_t place) { return place < changes.size() && changes[place] && starts[place].tensor; };
  for (size_t place = 0; place < starts.size(); ++place)
    shapes[place] = is_plain(place) ? starts[place].tensor.shape() : Shape();
  const auto for_each_carried = [&](Values& values, const std::function<void(Tensor&, size_t place)>& visit) {
    for (size_t place = 0; place < values.size(); ++place) {
      for (size_t node = 0; Value * value : nodes_of({&values[place], 1})) {
        for (size_t at = 0; Tensor * part : parts_of(*value)) {
          if (is_carried[place][node][at++]) visit(*part, place);
        }
        ++node;
      }
    }
  };
  std::map<size_t, RowsLeft> rows_left;
  std::set<size_t> copied;  // Those that only seemed to be such.
  Values carried;
  Region region;
  for (bool is_settled = false; !is_settled;) {
    carried = starts;
    for_each_carried(carried, [&](Tensor& part, size_t place) {
      part = lowering_.new_variable(part.type(), is_plain(place) ? shapes[place] : part.shape());
      if (!open[place].empty()) open_sizes_[part->id] = open[place];
    });
    for (const auto& [place, rows] : rows_left) carried[place].tensor = rows.in(starts[place].tensor);
    region = lowered_apart([&] { return with_condition(body({carried.begin(), carried.end() - 1}), condition); });
    is_settled = true;
    for (size_t place = 0; place < changes.size(); ++place) {
      Value& result = region.results.at(place);
      require_same_kind(starts[place], result);
      if (changes[place])
        is_settled &= fits(starts[place], carried[place], result, is_carried[place], first, lowering_);
      if (rows_left.contains(place) && !first_row_in(starts[place].tensor, result.tensor)) {
        rows_left.erase(*copied.insert(place).first);
        is_carried[place][0][0] = true;
        is_settled = false;
      }
      if (!is_plain(place) || rows_left.contains(place) ||
          !open_axes_that_differ(shapes[place], open[place], result.tensor))
        continue;
      if (commits) throw Unsupported("a value changes its shape");
      is_settled = false;
      if (result.imaginary || copied.contains(place) || open[place][0] == 0 ||
          !first_row_in(carried[place].tensor, result.tensor))
        continue;
      rows_left[place] = {lowering_.assumptions.new_set_symbol(ir::Atom::Kind::kCount, 1), open[place][0]};
      is_carried[place][0][0] = false;
    }
  }
  --lowering_.loops;
  first_of_loop_ = outer_first;

  std::vector<Tensor> variables;
  for_each_carried(carried, [&](Tensor& variable, size_t) { variables.push_back(variable); });
  const auto assignments_of = [&](Values& values) {
    Assignments assignments;
    for_each_carried(values, [&](Tensor& value, size_t) {
      add_assignment(assignments, variables[assignments.values.size()], value);
    });
    return assignments;
  };
  Assignments entry = assignments_of(starts);
  Assignments next = assignments_of(region.results);
  for (const auto& [place, rows] : rows_left) {
    const Tensor& whole = starts[place].tensor;
    const Tensor& rest = region.results[place].tensor;
    entry.add_sizes({rows.first, rows.count}, {0, whole.dim(0)});
    next.add_sizes({rows.first, rows.count}, {first_row_in(whole, rest).value(), rest.dim(0)});
  }
  finish(statements_, lowering_.checks, std::move(entry));
  finish(region.statements, region.checks, std::move(next));
  statements_.push_back({ir::While{
      .condition = carried.back().tensor, .body = std::move(region.statements), .iterations = std::move(iterations)}});
  carried.pop_back();
  return carried;
}

void ProgramBuilder::add_host_call(ir::Host host, Values operands) {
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
  finish(statements_, lowering_.checks, std::move(assignments));
  statements_.push_back({std::move(host)});
}

Values ProgramBuilder::add_branch(const Tensor& choice, Values arguments, std::span<const Function> cases) {
  arguments.push_back({choice});
  {
    const Needed needed(*this, arguments);
    store_needed();
  }
  ir::Branch branch{lowering_.new_variable(DType::kI32, {}), {}};
  finish(statements_, lowering_.checks, {{arguments.back().tensor}, {branch.choice}});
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
      Shape shape = part->shape();
      Shape open;
      for (const std::vector<Value*>& own : own_nodes) {
        if (!result->list) open_axes_that_differ(shape, open, part_in(own));
      }
      if (result->imaginary && std::ranges::count(open, Index(0)) != std::ssize(open))
        throw Unsupported("a complex value changes its shape");
      *part = lowering_.new_variable(part->type(), shape);
      if (!open.empty()) open_sizes_[(*part)->id] = open;
      for (size_t one = 0; one < regions.size(); ++one)
        add_assignment(assignments[one], *part, part_in(own_nodes[one]));
    }
    ++node;
  }
  for (size_t one = 0; Region & region : regions) {
    finish(region.statements, region.checks, std::move(assignments[one++]));
    branch.cases.push_back(std::move(region.statements));
  }
  statements_.push_back({std::move(branch)});
  return results;
}

}  // namespace xlalite::ops
