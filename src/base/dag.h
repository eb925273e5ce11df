// A directed acyclic graph whose nodes can be joined without ever making a cycle. Clustering and kernel fusion share
// it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace xlalite {

class ContractibleDag {
 public:
  // The nodes are 0 to size - 1, and every edge must go from a lower number to a higher one.
  explicit ContractibleDag(int size);
  void add_edge(int from, int to);

  // The node that stands for the group that holds `node`.
  int group_of(int node);

  // Joins two groups, unless a path between them passes through a third, or the search for one meets more than
  // `most_searched` groups. Returns the joined group.
  std::optional<int> join(int a, int b, size_t most_searched = SIZE_MAX);

  const std::set<int>& successors(int group) const { return neighbours_[group][kForward]; }

  // All groups, in topological order.
  std::vector<int> ordered_groups() const;

 private:
  enum Direction : uint8_t { kForward, kBackward };

  std::optional<std::vector<int>> reached_before(int start, int goal, Direction direction, size_t most_searched);
  void move_past(const std::vector<int>& groups, int anchor, Direction direction);
  void spread_ranks();
  int merge(int a, int b);

  std::vector<int> parent_;
  std::vector<std::array<std::set<int>, 2>> neighbours_;
  // A topological order with gaps, which bounds each search and lets a few groups move without touching the rest.
  std::vector<int64_t> rank_;
  std::map<int64_t, int> by_rank_;
  std::vector<int64_t> last_visit_;
  int64_t visit_ = 0;
};

}  // namespace xlalite
