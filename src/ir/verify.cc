#include "ir/verify.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "ir/print.h"
#include "ir/range.h"
#include "ir/rewrite.h"

namespace xlalite::ir {
namespace {

void verify_axes(const Index& index, const Indices& in_scope) {
  for_each_atom(index, [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::kAxis) return;
    const auto is_it = [&](const Index& axis) { return axis.as_atom()->hash == atom.hash; };
    ensure(std::ranges::any_of(in_scope, is_it), "axis i{} < {} belongs to no enclosing loop", atom.id, atom.extent());
  });
}

void verify_size(const Index& size, const Indices& in_scope) {
  ensure(!size.reads_data(), "a size depends on tensor data");
  ensure(!is_non_negative(-size - 1), "the size {} is negative", size);
  verify_axes(size, in_scope);
}

void verify_tensor(const Tensor& tensor) {
  ensure(is_real(tensor.type()), "a tensor has the type {}", tensor.type());
  for (const Index& dim : tensor.shape()) verify_size(dim, {});
  for (const Index& size : tensor->sizes) verify_axes(size, {});
  if (!tensor->body) return;
  const Shape extents = extents_of(tensor->axes);
  for (const Index& extent : extents) verify_size(extent, tensor->axes);
  for (const Expr& node : nodes_in(tensor->body)) {
    for (const Index& index : node->indices) verify_axes(index, tensor->axes);
    ensure(node->op != Op::kPut || (tensor->kind == TensorKind::kScatter && node == tensor->body), "a stray put");
    if (node->op != Op::kLoad || !node->operands[0].is_true() || is_empty(extents)) continue;
    for (int axis = 0; axis < node->source.rank(); ++axis) {
      // One place in range is quicker to find than a proof that there is none.
      const int64_t first = example(node->indices[axis]);
      ensure((first >= 0 && first < example(node->source.dim(axis))) ||
                 !within(node->indices[axis], node->source.dim(axis)).is_false(),
             "a load from {} is out of range on axis {}", node->source.shape(), axis);
    }
  }
}

class KernelVerifier {
 public:
  explicit KernelVerifier(const Kernel& kernel) : kernel_(kernel), axes_(kernel.grid) {}

  void operator()(const Block& block) {
    for (const KernelStatement& statement : block) std::visit(*this, statement.what);
  }

  void operator()(const Loop& loop) {
    ensure(loop.lanes == 1 || !in_vector_loop_, "vector loops nest");
    verify_axes(loop.axis.as_atom()->extent(), axes_);
    verify_axes(loop.interior_begin, axes_);
    verify_axes(loop.interior_end, axes_);
    const bool was_in_vector_loop = std::exchange(in_vector_loop_, in_vector_loop_ || loop.lanes > 1);
    axes_.push_back(loop.axis);
    (*this)(loop.body);
    (*this)(loop.interior);
    axes_.pop_back();
    in_vector_loop_ = was_in_vector_loop;
  }

  void operator()(const Store& store) {
    verify_target(store.target, store.value.type());
    verify_value(store.value);
  }

  void operator()(const Prefetch& prefetch) { verify_target(prefetch.place, prefetch.place.buffer.type()); }

  void operator()(const Multiply& product) {
    ensure(!in_vector_loop_ && reduction_ == nullptr, "a product is inside a vector loop or a reduction");
    verify_target(product.left, product.elements.left);
    verify_target(product.result, product.elements.type);
    verify_target(product.right, product.elements.right);
    verify_target(product.starts, DType::kI64);
    for (const Index& size : product.sizes()) verify_axes(size, axes_);
  }

  void operator()(const Reduction& reduction) {
    ensure(reduction_ == nullptr, "reductions nest");
    reduction_ = &reduction;
    for (const Accumulator& accumulator : reduction.accumulators) {
      verify_target(accumulator.target, accumulator.target.buffer.type());
    }
    (*this)(reduction.body);
    reduction_ = nullptr;
  }

  void operator()(const Update& update) {
    ensure(reduction_ != nullptr && update.accumulator < std::ssize(reduction_->accumulators), "a stray update");
    ensure(reduction_->accumulators[update.accumulator].target.buffer.type() == update.value.type(),
           "an update of the wrong type");
    verify_value(update.value);
  }

 private:
  void verify_buffer(const Tensor& buffer) const {
    ensure(buffer->kind == TensorKind::kInput && buffer->id < kernel_.buffer_count(), "no buffer of the kernel");
  }

  void verify_target(const Place& target, DType type) const {
    verify_buffer(target.buffer);
    ensure(target.buffer.type() == type, "a {} is stored in a buffer of {}", type, target.buffer.type());
    verify_axes(target.offset, axes_);
  }

  void verify_value(const Expr& value) const {
    for (const Expr& node : nodes_in(value)) {
      for (const Index& index : node->indices) verify_axes(index, axes_);
      if (node->op == Op::kLoad) verify_buffer(node->source);
    }
  }

  const Kernel& kernel_;
  Indices axes_;
  const Reduction* reduction_ = nullptr;
  bool in_vector_loop_ = false;
};

class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Program& program) : program_(program) {}

  void run() {
    verify_statements(program_.statements);
    verify_graph(program_.graph);
  }

  void operator()(const Assign& assign) {
    verify_graph(assign.graph);
    ensure(assign.variables.size() == assign.graph.outputs.size(), "a statement has {} variables and {} outputs",
           assign.variables.size(), assign.graph.outputs.size());
    std::set<int> ids;
    for (size_t place = 0; const Tensor& variable : assign.variables) {
      ensure(variable->kind == TensorKind::kInput && variable->id >= program_.first_variable,
             "a statement assigns what is no variable");
      ensure(ids.insert(variable->id).second, "a statement assigns the variable {} twice", variable->id);
      require_same_form(variable, assign.graph.outputs[place++]);
      assigned_.insert(variable->id);
    }
  }

  void operator()(const While& loop) {
    require_scalar(loop.condition, DType::kBool);
    verify_statements(loop.body);
    if (!loop.commits) return;
    ensure(&loop == std::get_if<While>(&program_.statements.back().what),
           "a loop that commits is not the last statement");
    ensure(!loop.body.empty() && std::holds_alternative<Assign>(loop.body.back().what) && program_.graph.checks.empty(),
           "a loop that commits does not end with an assignment, or a check comes after it");
    const std::set<int> early = assigned_in(std::span(loop.body).first(loop.body.size() - 1));
    for (const Tensor& tensor : tensors_in_order(program_.graph)) {
      ensure(tensor->kind != TensorKind::kInput || !early.contains(tensor->id),
             "a loop that commits assigns the variable {} before its last statement", tensor->id);
    }
  }

  void operator()(const Branch& branch) {
    require_scalar(branch.choice, DType::kI32);
    ensure(!branch.cases.empty(), "a branch has no case");
    for (const Statements& statements : branch.cases) verify_statements(statements);
  }

  void operator()(const Set& set) {
    const auto& [symbols, values, limits] = set.sizes;
    const auto is_symbol = [](const Index& size) { return size.as_atom() != nullptr && size.as_atom()->is_symbol(); };
    ensure(symbols.size() == values.size() + (set.source ? 1 : 0) && std::ranges::all_of(symbols, is_symbol),
           "a set lacks a symbol for each of its values");
    for (const Index& size : joined({values, limits}))
      ensure(!size.reads_data() && size.axes() == 0, "a set has no size");
    if (set.source) require_scalar(set.source, DType::kI64);
  }

  void operator()(const Host& host) {
    const auto fit = [](std::vector<HostCall::Value> values, const std::vector<Tensor>& tensors) {
      std::erase_if(values, [](const HostCall::Value& value) { return value.slot >= 0; });
      return std::ranges::equal(values, tensors, [](const HostCall::Value& value, const Tensor& tensor) {
        return part_type(value.type) == tensor.type() && !tensor->is_computed();
      });
    };
    ensure(fit(host.call.operands, host.reads) && fit(host.call.results, host.variables),
           "a host call lacks a stored tensor for each of its values");
    verify_graph({host.reads, {}});
    for (const Tensor& variable : host.variables) {
      ensure(variable->id >= program_.first_variable && assigned_.insert(variable->id).second,
             "a host call assigns what is no variable of its own");
      require_same_form(variable, variable);
    }
  }

 private:
  void verify_statements(const Statements& statements) {
    for (const Statement& statement : statements) std::visit(*this, statement.what);
  }

  void verify_graph(const Graph& graph) {
    verify(graph);
    for (const Tensor& tensor : tensors_in_order(graph)) {
      if (tensor->kind == TensorKind::kInput) require_same_form(tensor, tensor);
    }
  }

  // Sizes may be equal by a guard alone.
  void require_same_form(const Tensor& input, const Tensor& value) {
    const Tensor& first = inputs_.try_emplace(input->id, input).first->second;
    const auto may_be_equal = [](const Index& a, const Index& b) {
      return a == b || !a.is_constant() || !b.is_constant();
    };
    ensure(first.type() == value.type() && std::ranges::equal(first.shape(), value.shape(), may_be_equal),
           "the variable {} is a {}{} and a {}{}", input->id, first.type(), first.shape(), value.type(), value.shape());
  }

  void require_scalar(const Tensor& variable, DType type) {
    ensure(variable->kind == TensorKind::kInput && assigned_.contains(variable->id),
           "a loop or a branch depends on what no statement has assigned");
    require_same_form(variable, input(variable->id, type, {}));
  }

  const Program& program_;
  std::map<int, Tensor> inputs_;
  std::set<int> assigned_;
};

}  // namespace

void verify(const Program& program) { ProgramVerifier(program).run(); }

void verify(const Graph& graph) {
  std::map<int, Tensor> inputs;
  for (const Tensor& tensor : tensors_in_order(graph)) {
    verify_tensor(tensor);
    if (tensor->kind != TensorKind::kInput) continue;
    ensure(inputs.try_emplace(tensor->id, tensor).first->second == tensor, "two inputs have the id {}", tensor->id);
  }
  for (const Tensor& check : graph.checks) {
    ensure(check.type() == DType::kBool && check.rank() == 0, "a check is a {}{}", check.type(), check.shape());
  }
}

void verify(const Kernel& kernel) { KernelVerifier{kernel}(kernel.body); }

}  // namespace xlalite::ir
