// Walking and rebuilding expressions and graphs. Shared subexpressions are visited once.
#pragma once

#include <functional>
#include <vector>

#include "ir/tensor.h"

namespace xlalite::ir {

// Each distinct node, after its operands and after the values inside its indices.
std::vector<Expr> nodes_in(std::span<const Expr> roots);
inline std::vector<Expr> nodes_in(const Expr& root) { return nodes_in(std::span(&root, 1)); }
std::vector<Expr> loads_in(const Expr& root);

// Whether `expr` selects between two sources of data by an index, as a concatenation does.
bool chooses_piece(const Expr& expr);
// Whether `expr` is a load where the guard of that holds, and zero elsewhere.
bool is_zero_border(const Expr& expr);

// Whether a load in the body of a map takes all elements of its source, in their order.
bool reads_in_order(const Tensor& map, const Expr& load);

// The stored tensor that a scatter starts from, if it starts from one unchanged.
Tensor scatter_base(const Tensor& tensor);

// Its keys as a map over the updates, and its values as one over the updates and the columns.
Tensor keys_of(const Tensor& scatter);
Tensor rows_of(const Tensor& scatter);

// Whether its keys or its values read that too, so that it cannot work in place.
bool reads_its_base(const Tensor& scatter);

// The tensor whose elements `tensor` shows in their order, through any number of reshapes; or else `tensor` itself.
Tensor viewed_by(Tensor tensor);

// Whether a map has the shape of `source`, and reads that only at its own index.
bool reads_in_place(const Tensor& map, const Tensor& source);

// For each tensor, how many others read it. An output or a check counts as one more.
HashMap<int> count_readers(const Graph& graph);

// The vector instructions that one evaluation takes, roughly.
int cost_of(std::span<const Expr> roots);

// A divisor of the axis's extent that the body divides the axis by.
std::optional<Index> divisor_of(const Index& axis, const Expr& body);

// The atoms in all indices of `root`, with those of the values inside them.
size_t count_atoms(const Expr& root);

// Rebuilds expressions from the leaves up. Each hook is optional, and gets parts that are already rebuilt.
class Rewriter {
 public:
  struct Hooks {
    // Gets symbols and axes.
    std::function<Index(const AtomPtr&)> leaf = nullptr;
    std::function<Expr(const Tensor& source, const Indices& position, const Expr& guard)> load = nullptr;
    // Gets every node but loads.
    std::function<Expr(const Expr&)> node = nullptr;
  };

  explicit Rewriter(Hooks hooks) : hooks_(std::move(hooks)) {}
  Expr operator()(const Expr& expr);
  Index operator()(const Index& index);
  Indices operator()(const Indices& indices);

 private:
  Expr rebuild(const Expr& expr);

  Hooks hooks_;
  HashMap<Expr> exprs_;
  HashMap<Index> indices_;
};

// A leaf hook that puts values[k] in the place of axes[k].
std::function<Index(const AtomPtr&)> replacing(std::span<const Index> axes, Indices values);

// The body of a computed tensor with its axes at `position`, and every load in it also under `guard`.
Expr body_at(const Tensor& tensor, const Indices& position, const Expr& guard = boolean(true));

// The same call on other tensors.
Tensor with_arguments(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& replace);

// The same graph on other inputs, of the same types and shapes.
Graph with_inputs(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace);

// Rebuilds a graph from the inputs on. `replace` gets each tensor with a body, reading from the replaced operands, and
// the original. It may return another shape with the same elements in the same order; readers are adjusted.
Graph rewrite_tensors(const Graph& graph, const std::function<Tensor(const Tensor&, const Tensor& original)>& replace);

}  // namespace xlalite::ir
