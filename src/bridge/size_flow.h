// Where the values that set sizes come from. They must be known before the cluster's first kernel runs.
#pragma once

#include <utility>
#include <vector>

#include "graph/graph.h"

namespace xlalite::bridge {

class SizeFlow {
 public:
  explicit SizeFlow(const graph::Graph& graph);

  // Whether the node's results are small, and follow from shapes and constants alone.
  bool follows_from_shapes(int id) const { return from_shapes_[id]; }

  // Finds the edges on which a value that only a kernel can compute goes on to set a size of one of `nodes`.
  //
  //   n = ArgMax(x);  y = Fill(n, 1)      the edge from n to y is cut, so that n is known before y starts
  std::vector<std::pair<int, int>> edges_to_cut(const std::vector<bool>& nodes) const;

  // The inputs from outside `members` (which ascend) that decide a rank or an axis inside.
  std::vector<graph::Port> constant_inputs(const std::vector<int>& members) const;

 private:
  const graph::Graph& graph_;
  std::vector<bool> from_shapes_;
  std::vector<bool> is_size_math_;  // Given its inputs.
};

}  // namespace xlalite::bridge
