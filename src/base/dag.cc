#include "base/dag.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <ranges>

#include "base/error.h"

namespace xlalite {
namespace {

constexpr int64_t kRankGap = int64_t{1} << 36;
constexpr int64_t kMovedRankGap = int64_t{1} << 16;

}  // namespace

ContractibleDag::ContractibleDag(int size) : parent_(size), neighbours_(size), rank_(size), last_visit_(size) {
  std::iota(parent_.begin(), parent_.end(), 0);
  for (int node = 0; node < size; ++node) by_rank_.emplace_hint(by_rank_.end(), node, node);
  spread_ranks();
}

void ContractibleDag::add_edge(int from, int to) {
  ensure(from < to, "the edge from {} to {} goes against the order", from, to);
  neighbours_[from][kForward].insert(to);
  neighbours_[to][kBackward].insert(from);
}

int ContractibleDag::group_of(int node) {
  while (parent_[node] != node) node = parent_[node] = parent_[parent_[node]];
  return node;
}

std::optional<int> ContractibleDag::join(int a, int b, size_t most_searched) {
  int early = group_of(a);
  int late = group_of(b);
  if (early == late) return early;
  if (rank_[early] > rank_[late]) std::swap(early, late);

  // Searching from the side with fewer edges keeps the growth of one large group close to linear.
  const bool forward = neighbours_[early][kForward].size() < neighbours_[late][kBackward].size();
  const Direction direction = forward ? kForward : kBackward;
  const int start = forward ? early : late;
  const int goal = forward ? late : early;
  const std::optional<std::vector<int>> between = reached_before(start, goal, direction, most_searched);
  if (!between) return std::nullopt;

  move_past(*between, goal, direction);
  const int64_t rank = rank_[goal];
  by_rank_.erase(rank_[start]);
  const int joined = merge(start, goal);
  rank_[joined] = rank;
  by_rank_[rank] = joined;
  return joined;
}

std::vector<int> ContractibleDag::ordered_groups() const {
  const auto groups = std::views::values(by_rank_);
  return {groups.begin(), groups.end()};
}

// The groups that `start` reaches and that are ranked between it and `goal`; nothing if one of them reaches `goal`.
std::optional<std::vector<int>> ContractibleDag::reached_before(int start, int goal, Direction direction,
                                                                size_t most_searched) {
  ++visit_;
  std::vector<int> reached;
  // The group nearest to the goal comes first, so that a path is found in few steps.
  std::priority_queue<std::pair<int64_t, int>> open;
  for (open.emplace(0, start); !open.empty();) {
    const int group = open.top().second;
    open.pop();
    for (const int next : neighbours_[group][direction]) {
      const bool is_between = direction == kForward ? rank_[next] < rank_[goal] : rank_[next] > rank_[goal];
      if (!is_between || last_visit_[next] == visit_) continue;
      if (neighbours_[next][direction].contains(goal) || reached.size() == most_searched) return std::nullopt;
      last_visit_[next] = visit_;
      reached.push_back(next);
      open.emplace(-std::abs(rank_[goal] - rank_[next]), next);
    }
  }
  std::ranges::sort(reached, {}, [&](int group) { return rank_[group]; });
  return reached;
}

// Ranks `groups`, in their order, right after `anchor` (forward) or right before it (backward).
void ContractibleDag::move_past(const std::vector<int>& groups, int anchor, Direction direction) {
  if (groups.empty()) return;
  const auto count = std::ssize(groups);
  const auto far_end = [&] {
    const auto at = by_rank_.find(rank_[anchor]);
    if (direction == kBackward) return at == by_rank_.begin() ? at->first - kRankGap : std::prev(at)->first;
    return std::next(at) == by_rank_.end() ? at->first + kRankGap : std::next(at)->first;
  };
  if (std::abs(far_end() - rank_[anchor]) <= count) spread_ranks();

  // Packed at the far end of the gap, they leave room for the next move to the same anchor.
  const int64_t step = std::min(std::abs(far_end() - rank_[anchor]) / (count + 1), kMovedRankGap);
  int64_t rank = direction == kForward ? far_end() - (count + 1) * step : far_end();
  for (const int group : groups) {
    by_rank_.erase(rank_[group]);
    rank_[group] = rank += step;
    by_rank_[rank] = group;
  }
}

void ContractibleDag::spread_ranks() {
  const std::vector<int> groups = ordered_groups();
  by_rank_.clear();
  int64_t rank = 0;
  for (const int group : groups) {
    rank_[group] = rank += kRankGap;
    by_rank_.emplace_hint(by_rank_.end(), rank, group);
  }
}

int ContractibleDag::merge(int a, int b) {
  const auto degree = [&](int group) {
    return neighbours_[group][kForward].size() + neighbours_[group][kBackward].size();
  };
  const int kept = degree(a) >= degree(b) ? a : b;
  const int absorbed = a + b - kept;
  for (const Direction direction : {kForward, kBackward}) {
    for (const int other : neighbours_[absorbed][direction]) {
      std::set<int>& back = neighbours_[other][1 - direction];
      back.erase(absorbed);
      if (other == kept) continue;
      back.insert(kept);
      neighbours_[kept][direction].insert(other);
    }
    neighbours_[absorbed][direction].clear();
  }
  parent_[absorbed] = kept;
  return kept;
}

}  // namespace xlalite
