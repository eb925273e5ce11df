#include <algorithm>
#include <utility>

#include "ir/contraction.h"
#include "ir/rewrite.h"
#include "rewrite/loop_passes.h"
#include "schedule/cost.h"

namespace xlalite::rewrite {
namespace {

using namespace ir;
using schedule::typical;

constexpr int64_t kLeastIterations = 4;
// With fewer terms or columns, to store a row and to read it again costs more than to compute it.
constexpr int64_t kLeastTerms = 16;
// For all loops of a program together. TensorFlow needs none of that memory.
constexpr int64_t kMostStoredBytes = 48 << 20;

bool may_be_batched(const Tensor& tensor) {
  const std::optional<Contraction> product = contraction_of(tensor);
  return product && product->multiplies_loads() && is_float(tensor.type());
}

int64_t terms_of(const Tensor& product) { return typical(element_count(extents_of(reduced_axes(product)))); }

bool calls_host(const While& loop) {
  bool calls = false;
  for_each_statement(loop.body,
                     [&](const Statement& statement) { calls |= std::holds_alternative<Host>(statement.what); });
  return calls;
}

Shape stacked(const Index& count, const Shape& shape) { return joined({{count}, shape}); }

// A tensor of the body, for each row that the loop may read of its lists.
struct Lifted {
  Tensor rows;
  Index row;  // That of the iteration.
};

class Lifter {
 public:
  Lifter(const Graph& graph, const std::set<int>& assigned, Index iterations) : iterations_(std::move(iterations)) {
    for (const Tensor& tensor : tensors_in_order(graph)) {
      const bool is_assigned = tensor->kind == TensorKind::kInput && assigned.contains(tensor->id);
      if (!is_assigned && std::ranges::none_of(tensor->operands, [&](const Tensor& t) { return changes(t); })) continue;
      changing_.insert(tensor.hash());
      if (std::optional<Lifted> lifted = tensor->has_free_loops() ? lift(tensor) : std::nullopt)
        lifted_.emplace(tensor.hash(), *std::move(lifted));
    }
  }

  bool changes(const Tensor& tensor) const { return changing_.contains(tensor.hash()); }
  const Lifted* find(const Tensor& tensor) const {
    const auto found = lifted_.find(tensor.hash());
    return found == lifted_.end() ? nullptr : &found->second;
  }

 private:
  // The loop should read about all rows: a few of a large table are no reason to multiply all of it.
  bool is_row_of_list(const Index& index, const Index& rows) const {
    const bool is_as_long = rows == iterations_ || (rows.is_constant() && iterations_.is_constant() &&
                                                    8 * rows.constant_term() <= 9 * iterations_.constant_term());
    return index.reads_data() && index.axes() == 0 && is_as_long;
  }

  // The row that the tensor's first load of one reads, and their number.
  std::optional<std::pair<Index, Index>> row_in(const Tensor& tensor) const {
    for (const Expr& read : loads_in(tensor->body)) {
      if (const Lifted* lifted = find(read->source)) return std::pair(lifted->row, lifted->rows.dim(0));
      if (changes(read->source) || !read->operands[0].is_true()) continue;
      for (int axis = 0; const Index& index : read->indices) {
        if (const Index& rows = read->source.dim(axis++); is_row_of_list(index, rows)) return std::pair(index, rows);
      }
    }
    return std::nullopt;
  }

  std::optional<Lifted> lift(const Tensor& tensor) const {
    const std::optional<std::pair<Index, Index>> found = row_in(tensor);
    const auto has_axes = [](const Index& extent) { return extent.axes() != 0; };
    if (!found || tensor.rank() > 6 || std::ranges::any_of(extents_of(tensor->axes), has_axes)) return std::nullopt;
    const auto& [row, rows] = *found;
    const Labelling labelling(tensor->label);
    const auto body = [&](const Indices& i, const Indices& k) {
      const auto read = [&](const Tensor& source, Indices position, const Expr& guard) {
        const Lifted* lifted = find(source);
        if (lifted != nullptr && lifted->row == row && lifted->rows.dim(0) == rows)
          return load(lifted->rows, joined({{i[0]}, position}), guard);
        for (int axis = 0; Index & index : position) {
          if (source.dim(axis++) == rows && index == row) index = i[0];
        }
        return load(source, position, guard);
      };
      return Rewriter({.leaf = replacing(tensor->axes, joined({tail(i, 1), k})), .load = read})(tensor->body);
    };
    const Shape shape = stacked(rows, tensor.shape());
    const Tensor all = tensor->kind == TensorKind::kMap
                           ? map(shape, [&](const Indices& i) { return body(i, {}); })
                           : reduce(tensor->fold, shape, extents_of(reduced_axes(tensor)), body);
    if (std::ranges::any_of(all->operands, [&](const Tensor& operand) { return changes(operand); }))
      return std::nullopt;
    return Lifted{all, row};
  }

  Index iterations_;
  HashSet changing_;
  HashMap<Lifted> lifted_;
};

class Batcher {
 public:
  Batcher(const Program& program, const Machine& machine)
      : machine_(machine), next_variable_(first_unused_variable(program)) {}

  void operator()(While& loop, Statements& earlier, Statements& later) {
    if (!loop.iterations || loop.commits || calls_host(loop) || has_set(loop.body) ||
        typical(*loop.iterations) < kLeastIterations)
      return;
    Assign before;
    Assign after;
    hoist(loop, *loop.iterations, before);
    sink(loop, *loop.iterations, before, after);
    if (!before.variables.empty()) earlier.push_back({std::move(before)});
    if (!after.variables.empty()) later.push_back({std::move(after)});
  }

  const Index& stored_bytes() const { return stored_bytes_; }

 private:
  static Index bytes_in(const Tensor& tensor) { return element_count(tensor.shape()) * size_of(tensor.type()); }

  // False if the example's sizes would pass the limit.
  bool reserve(const Index& bytes) {
    if (example(stored_bytes_ + bytes) > kMostStoredBytes || (!machine_.may_limit_sizes && !bytes.is_constant()))
      return false;
    stored_bytes_ = stored_bytes_ + bytes;
    return true;
  }

  Tensor new_variable(DType type, const Shape& shape) { return input(next_variable_++, type, shape); }
  static Tensor add(Assign& assign, const Tensor& variable, const Tensor& value) {
    assign.graph.outputs.push_back(value);
    return assign.variables.emplace_back(variable);
  }

  void hoist(While& loop, const Index& iterations, Assign& before) {
    const std::set<int> assigned = assigned_in(loop.body);
    for (Statement& statement : loop.body) {
      auto* assign = std::get_if<Assign>(&statement.what);
      if (assign == nullptr || std::ranges::none_of(tensors_in_order(assign->graph), may_be_batched)) continue;
      const Lifter lifter(assign->graph, assigned, iterations);
      assign->graph = rewrite_tensors(assign->graph, [&](const Tensor& tensor, const Tensor& original) {
        const Lifted* lifted = may_be_batched(original) ? lifter.find(original) : nullptr;
        const auto changes = [&](const Tensor& operand) { return lifter.changes(operand); };
        if (lifted == nullptr || std::ranges::all_of(original->operands, changes) || terms_of(original) < kLeastTerms ||
            !reserve(bytes_in(lifted->rows)))
          return tensor;
        const Tensor rows = add(before, new_variable(tensor.type(), lifted->rows.shape()), lifted->rows);
        return map(original.shape(), [&](const Indices& i) { return rows(joined({{lifted->row}, i})); });
      });
    }
  }

  // The product in `total + product`, if nothing else reads those, and if it has too few terms to pay for its pass over
  // the total.
  Tensor product_added_to(const Tensor& total, const Tensor& sum, HashMap<int>& readers) const {
    if (sum->kind != TensorKind::kMap || sum->body->op != Op::kAdd || sum->operands.size() != 2) return {};
    const Tensor& product = sum->operands[sum->operands[0] == total ? 1 : 0];
    const auto is_whole = [&](const Expr& term) { return term->op == Op::kLoad && term->indices == sum->axes; };
    if (!may_be_batched(product) || product.shape() != total.shape() || product.rank() != 2 ||
        reduced_axes(product).size() != 1 || std::ranges::count(sum->operands, total) != 1 ||
        !std::ranges::all_of(sum->body->operands, is_whole) ||
        std::max({readers[total.hash()], readers[product.hash()], readers[sum.hash()]}) > 1)
      return {};
    const bool is_in_cache = schedule::bytes_of(total) <= static_cast<double>(machine_.l2_bytes);
    const bool is_wide = std::min(typical(total.dim(0)), typical(total.dim(1))) >= kLeastTerms;
    return is_wide && terms_of(product) <= (is_in_cache ? 1 : 4) * kLeastTerms ? product : Tensor();
  }

  // Each iteration saves the two operands instead.
  void sink(While& loop, const Index& iterations, Assign& before, Assign& after) {
    Assign* last = loop.body.empty() ? nullptr : std::get_if<Assign>(&loop.body.back().what);
    if (last == nullptr) return;
    const std::span<const Statement> earlier = std::span(loop.body).first(loop.body.size() - 1);
    const std::set<int> assigned_earlier = assigned_in(earlier);
    HashMap<int> readers = count_readers(last->graph);
    for_each_assign(earlier, [&](const Assign& assign) {
      for (const Tensor& tensor : tensors_in_order(assign.graph)) ++readers[tensor.hash()];
    });
    const Tensor counter = new_variable(DType::kI64, {});
    const Index rows = max(iterations, 1);
    HashMap<Tensor> stacks;
    const auto stack_of = [&](const Tensor& operand) {
      const auto [entry, is_new] = stacks.try_emplace(operand.hash());
      if (is_new) entry->second = add_stack(*last, operand, rows, counter);
      return entry->second;
    };
    for (size_t place = last->variables.size(); place-- > 0;) {
      const Tensor total = last->variables[place];
      const Tensor product = product_added_to(total, last->graph.outputs[place], readers);
      if (!product || assigned_earlier.contains(total->id)) continue;
      Index bytes = 0;
      for (const Tensor& operand : product->operands)
        bytes = bytes + (stacks.contains(operand.hash()) ? 0 : bytes_in(operand));
      if (!reserve(bytes * rows)) continue;
      const Labelling labelling(product->label);
      const Shape terms = stacked(iterations, extents_of(reduced_axes(product)));
      const Tensor all = reduce(Op::kAdd, total.shape(), terms, [&](const Indices& i, const Indices& k) {
        const auto read = [&](const Tensor& source, const Indices& position, const Expr& guard) {
          return load(stack_of(source), {k[0], flat_offset(position, source.shape())}, guard);
        };
        return Rewriter({.leaf = replacing(product->axes, joined({i, tail(k, 1)})), .load = read})(product->body);
      });
      add(after, total, map(total.shape(), [&](const Indices& i) { return total(i) + all(i); }));
      last->variables.erase(last->variables.begin() + static_cast<ptrdiff_t>(place));
      last->graph.outputs.erase(last->graph.outputs.begin() + static_cast<ptrdiff_t>(place));
    }
    if (stacks.empty()) return;
    add(before, counter, map({}, [](const Indices&) { return constant(DType::kI64, 0); }));
    add(*last, counter, map({}, [&](const Indices&) { return counter({}) + 1.0; }));
  }

  // The variable starts with any elements.
  Tensor add_stack(Assign& last, const Tensor& item, const Index& rows, const Tensor& counter) {
    const Index columns = element_count(item.shape());
    const Tensor stack = new_variable(item.type(), {rows, columns});
    return add(last, stack, scatter(Op::kPut, {rows, columns, 1}, [&](const Indices& i) {
                 return apply(Op::kPut, {counter({}), item(unflatten(i[1], item.shape())), stack({i[0], i[1]})});
               }));
  }

  const Machine& machine_;
  int next_variable_;
  Index stored_bytes_ = 0;
};

}  // namespace

Program batch_iterations(Program program, const Machine& machine) {
  Batcher batcher(program, machine);
  rewrite_loops(program.statements, std::ref(batcher));
  if (!batcher.stored_bytes().is_constant()) program.size_limits.push_back(kMostStoredBytes - batcher.stored_bytes());
  return program;
}

}  // namespace xlalite::rewrite
