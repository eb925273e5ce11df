#include "ir/rewrite.h"

#include <algorithm>

#include "base/checkpoint.h"

namespace xlalite::ir {
namespace {

void collect(const Expr& expr, HashSet& seen, std::vector<Expr>& nodes) {
  if (!seen.insert(expr.hash())) return;
  checkpoint();
  for (const Expr& operand : expr->operands) collect(operand, seen, nodes);
  for (const Index& index : expr->indices) {
    if (!index.reads_data()) continue;
    for_each_atom(index, [&](const Atom& atom) {
      if (atom.value) collect(*atom.value, seen, nodes);
    });
  }
  nodes.push_back(expr);
}

}  // namespace

std::vector<Expr> nodes_in(std::span<const Expr> roots) {
  HashSet seen;
  std::vector<Expr> nodes;
  for (const Expr& root : roots) collect(root, seen, nodes);
  return nodes;
}

std::vector<Expr> loads_in(const Expr& root) {
  std::vector<Expr> nodes = nodes_in(root);
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::kLoad; });
  return nodes;
}

bool chooses_piece(const Expr& expr) {
  return expr->op == Op::kSelect && expr->operands[0]->op == Op::kHolds && expr->operands[1]->reads_data &&
         expr->operands[2]->reads_data;
}

bool is_zero_border(const Expr& expr) {
  return expr->op == Op::kSelect && expr->operands[1]->op == Op::kLoad &&
         expr->operands[1]->operands[0] == expr->operands[0] && expr->operands[2] == constant(expr.type(), 0);
}

bool reads_in_order(const Tensor& map, const Expr& load) {
  const Shape& shape = load->source.shape();
  if (!load->operands[0].is_true() || element_count(shape) != element_count(map.shape())) return false;
  const auto unless_single = [](const AtomPtr& atom) {
    return atom->kind == Atom::Kind::kAxis && atom->extent() == 1 ? 0 : Index(atom);
  };
  return Rewriter({.leaf = unless_single})(flat_offset(load->indices, shape) -
                                           flat_offset(part(map->axes, 0, map.rank()), map.shape())) == 0;
}

Tensor scatter_base(const Tensor& tensor) {
  if (tensor->kind != TensorKind::kScatter) return {};
  const Expr& start = scatter_start(tensor);
  return start->op == Op::kLoad && reads_in_order(tensor, start) ? start->source : Tensor();
}

Tensor keys_of(const Tensor& scatter) {
  return map({extents_of(scatter->axes)[2]}, [&](const Indices& i) {
    return Rewriter({.leaf = replacing(scatter->axes, {0, 0, i[0]})})(scatter_key(scatter));
  });
}

Tensor rows_of(const Tensor& scatter) {
  return map({extents_of(scatter->axes)[2], scatter.dim(1)}, [&](const Indices& i) {
    return Rewriter({.leaf = replacing(scatter->axes, {0, i[1], i[0]})})(scatter_value(scatter));
  });
}

bool reads_its_base(const Tensor& scatter) {
  const Tensor base = scatter_base(scatter);
  const auto is_of_base = [&](const Expr& node) { return node->op == Op::kLoad && node->source == base; };
  return base && std::ranges::any_of(nodes_in(std::span(scatter->body->operands).first(2)), is_of_base);
}

Tensor viewed_by(Tensor tensor) {
  while (tensor->kind == TensorKind::kMap && tensor->body->op == Op::kLoad && reads_in_order(tensor, tensor->body))
    tensor = Tensor(tensor->body->source);
  return tensor;
}

bool reads_in_place(const Tensor& map, const Tensor& source) {
  const auto is_in_place = [&](const Expr& read) { return read->source != source || read->indices == map->axes; };
  return map->kind == TensorKind::kMap && map.shape() == source.shape() &&
         std::ranges::all_of(loads_in(map->body), is_in_place);
}

HashMap<int> count_readers(const Graph& graph) {
  HashMap<int> readers;
  for (const Tensor& output : graph.outputs) ++readers[output.hash()];
  for (const Tensor& check : graph.checks) ++readers[check.hash()];
  for (const Tensor& tensor : tensors_in_order(graph)) {
    for (const Tensor& operand : tensor->operands) ++readers[operand.hash()];
  }
  return readers;
}

int cost_of(std::span<const Expr> roots) {
  int cost = 0;
  for (const Expr& node : nodes_in(roots)) {
    // Conditions on indices are free: the interior of a loop does not test them.
    const Expr& decider = node->op == Op::kSelect ? node->operands[0] : node;
    if (decider.type() != DType::kBool || decider->reads_data) cost += info(node->op).cost;
  }
  return cost;
}

std::optional<Index> divisor_of(const Index& axis, const Expr& body) {
  const Index& extent = axis.as_atom()->extent();
  std::optional<Index> divisor;
  for (const Expr& node : nodes_in(body)) {
    for (const Index& index : node->indices) {
      for_each_atom(index, [&](const Atom& atom) {
        const bool divides = atom.kind == Atom::Kind::kDiv || atom.kind == Atom::Kind::kMod;
        if (divisor || !divides || atom.b == extent || atom.b.axes() != 0) return;
        if (stride_along(atom.a, axis) == Index(1) && exact_quotient(extent, atom.b)) divisor = atom.b;
      });
    }
  }
  return divisor;
}

size_t count_atoms(const Expr& root) {
  size_t count = 0;
  for (const Expr& node : nodes_in(root)) {
    for (const Index& index : node->indices) count += index.atom_count();
  }
  return count;
}

Expr Rewriter::operator()(const Expr& expr) {
  if (const auto found = exprs_.find(expr.hash()); found != exprs_.end()) return found->second;
  Expr result = rebuild(expr);
  if (hooks_.node && expr->op != Op::kLoad) result = hooks_.node(result);
  return exprs_[expr.hash()] = result;
}

Expr Rewriter::rebuild(const Expr& expr) {
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) {
    operands.push_back((*this)(operand));
    // The arm that a constant condition rules out may be large, as in a concatenation.
    if (expr->op == Op::kSelect && operands[0].is_constant()) {
      return (*this)(expr->operands[operands[0].is_true() ? 1 : 2]);
    }
  }
  const Indices indices = (*this)(expr->indices);
  switch (expr->op) {
    case Op::kIndex: return index_value(indices[0]);
    case Op::kHolds: return indices == expr->indices ? expr : holds(indices[0]);
    case Op::kLoad:
      return hooks_.load ? hooks_.load(expr->source, indices, operands[0]) : load(expr->source, indices, operands[0]);
    default: return with_operands(expr, std::move(operands));
  }
}

Index Rewriter::operator()(const Index& index) {
  if (index.is_constant() || (!hooks_.leaf && !index.reads_data())) return index;
  if (const auto found = indices_.find(index.hash()); found != indices_.end()) return found->second;
  const Index result = map_atoms(index, [&](const AtomPtr& atom) {
    if (atom->value) return Index::of_value((*this)(*atom->value));
    if (!atom->is_binary()) return hooks_.leaf ? hooks_.leaf(atom) : Index(atom);
    const Index a = (*this)(atom->a);
    const Index b = (*this)(atom->b);
    return a == atom->a && b == atom->b ? Index(atom) : binary_index(atom->kind, a, b);
  });
  return indices_[index.hash()] = result;
}

Indices Rewriter::operator()(const Indices& indices) {
  Indices results;
  results.reserve(indices.size());
  for (const Index& index : indices) results.push_back((*this)(index));
  return results;
}

std::function<Index(const AtomPtr&)> replacing(std::span<const Index> axes, Indices values) {
  std::vector<int> ids;
  for (const Index& axis : axes) ids.push_back(axis.as_atom()->id);
  return [ids = std::move(ids), values = std::move(values)](const AtomPtr& atom) {
    const auto found = atom->kind == Atom::Kind::kAxis ? std::ranges::find(ids, atom->id) : ids.end();
    return found == ids.end() ? Index(atom) : values[found - ids.begin()];
  };
}

Expr body_at(const Tensor& tensor, const Indices& position, const Expr& guard) {
  if (guard.is_true() && position == tensor->axes) return tensor->body;
  const auto guarded_load = [&](const Tensor& source, const Indices& at, const Expr& own_guard) {
    return load(source, at, guard & own_guard);
  };
  return Rewriter({.leaf = replacing(tensor->axes, position), .load = guarded_load})(tensor->body);
}

Tensor with_arguments(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& replace) {
  std::vector<Tensor> operands;
  std::ranges::transform(tensor->operands, std::back_inserter(operands), replace);
  return call(tensor->routine, tensor.shape(), std::move(operands));
}

namespace {

Graph rebuilt(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace_input,
              const std::function<Tensor(const Tensor&, const Tensor&)>& replace) {
  HashMap<Tensor> replaced;
  const auto current = [&](const Tensor& tensor) {
    if (tensor->kind == TensorKind::kInput) return replace_input(tensor);
    return tensor->is_computed() ? replaced.at(tensor.hash()) : tensor;
  };
  const auto load_current = [&](const Tensor& source, const Indices& position, const Expr& guard) {
    const Tensor now = current(source);
    const bool same_shape = now.shape() == source.shape();
    return load(now, same_shape ? position : reshape_position(position, source.shape(), now.shape()), guard);
  };
  for (const Tensor& tensor : tensors_in_order(graph)) {
    if (!tensor->is_computed()) continue;
    const Labelling labelling(tensor->label);
    const bool unchanged = std::ranges::all_of(tensor->operands, [&](const Tensor& t) { return current(t) == t; });
    if (!tensor->body) {
      replaced[tensor.hash()] = with_arguments(tensor, current);
      continue;
    }
    const Tensor updated = unchanged ? tensor : with_body(tensor, Rewriter({.load = load_current})(tensor->body));
    replaced[tensor.hash()] = replace(updated, tensor);
  }
  Graph result = graph;
  for (Tensor& output : result.outputs) output = current(output);
  for (Tensor& check : result.checks) check = current(check);
  return result;
}

}  // namespace

Graph with_inputs(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace) {
  return rebuilt(graph, replace, [](const Tensor& tensor, const Tensor&) { return tensor; });
}

Graph rewrite_tensors(const Graph& graph, const std::function<Tensor(const Tensor&, const Tensor&)>& replace) {
  return rebuilt(graph, std::identity(), replace);
}

}  // namespace xlalite::ir
