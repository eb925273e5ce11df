// What must still run when an op fails. TensorFlow then runs every op that does not depend on that one. But a cluster
// gives all its results or none, and starts only if all its inputs have come.
#pragma once

#include <vector>

#include "base/hash.h"
#include "bridge/size_flow.h"

namespace xlalite::bridge {

// Why an op may fail.
enum class Risk : uint8_t { kNone, kShapes, kValues };

// The least risk of another op against which an op with an effect is protected. Most are protected against all. But
// with an open batch size nearly every op of a training step may fail by its shapes, and each update of a weight
// depends on other ones. To part all of those would leave nothing to fuse.
enum class Stake : uint8_t {
  kNone,       // It has no effect.
  kBadValues,  // It changes a variable or a seeded stream by what it computes from the call's data.
  kAnyFailure,
};

inline bool threatens(Risk risk, Stake stake) {
  return stake != Stake::kNone && (risk == Risk::kValues || (risk == Risk::kShapes && stake == Stake::kAnyFailure));
}

std::vector<Risk> risks_of(const graph::Graph& graph, const SizeFlow& sizes);
std::vector<Stake> stakes_of(const graph::Graph& graph);

// Keeps the ops that lead to an effect apart from the ops whose failure must not stop it. Only nodes with equal labels
// may share a cluster.
//
//   ids = Cast(x)   print(ids)   rows = Gather(table, ids)
//
// In one cluster with `rows`, `ids` would not reach the print after a bad index. So it gets another label.
//
// An op that may fail by a value is kept from a loop that may never end in the same way, since it would cancel that.
class FailureLabels {
 public:
  FailureLabels(const graph::Graph& graph, const SizeFlow& sizes);

  const Hash& operator[](int id) const { return labels_[id]; }

  // Looks for effects that a failure would stop only because of these clusters, and gives the ops before them new
  // labels. Returns whether it found any. An effect is safe from the ops of its own cluster, which see to that
  // themselves.
  bool part(const std::vector<std::vector<int>>& clusters);

 private:
  using Mask = uint64_t;  // A bit for each of some effects, or sets of effects.

  // Passes each node's bits on to all that it depends on.
  void spread_backwards(std::vector<Mask>& masks) const;

  std::vector<std::vector<int>> sources_;
  std::vector<int> users_first_;
  std::vector<Risk> risks_;
  std::vector<bool> may_never_end_;
  std::vector<std::pair<int, Stake>> effects_;
  std::vector<Hash> labels_;
};

// For the steps of one cluster, which run in turn and end at the first failure: a number for each node, such that no
// node has a lower one than those that it depends on. Each effect ends a phase that holds only what it needs, and those
// that depend on fewer ops that may fail come first.
std::vector<int> phases_of(const graph::Graph& graph, const std::vector<Risk>& risks, const std::vector<Stake>& stakes);

}  // namespace xlalite::bridge
