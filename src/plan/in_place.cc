#include "plan/in_place.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::passes {
namespace {

using namespace ir;

bool is_input(const Tensor& tensor, int input) { return tensor->kind == TensorKind::kInput && tensor->id == input; }

// Whether the kernel reads each element of the input only in the iteration that writes it.
bool can_overwrite(const Group& group, const Tensor& result, int input) {
  const auto reads_input = [&](const Expr& read) { return is_input(read->source, input); };
  if (const Tensor base = scatter_base(result); base && is_input(base, input))
    return std::ranges::none_of(loads_in(scatter_key(result)), reads_input) &&
           std::ranges::none_of(loads_in(scatter_value(result)), reads_input);
  for (const Nest& nest : group.nests) {
    for (const Tensor& member : nest) {
      if (std::ranges::none_of(member->operands, [&](const Tensor& operand) { return is_input(operand, input); }))
        continue;
      if (member->kind != TensorKind::kMap || result->kind != TensorKind::kMap || std::ranges::count(nest, result) == 0)
        return false;
      for (const Expr& read : loads_in(member->body)) {
        if (reads_input(read) && (!reads_in_order(member, read) || read.type() != result.type())) return false;
      }
    }
  }
  return true;
}

class Orderer {
 public:
  Orderer(std::vector<Group> groups, const Graph& graph)
      : groups_(std::move(groups)), users_(groups_.size()), waits_(groups_.size()), inputs_(groups_.size()) {
    for (int id = 0; id < std::ssize(groups_); ++id) {
      for (const Tensor& operand : operands_of(groups_[id])) {
        if (operand->kind == TensorKind::kInput && inputs_[id].insert(operand->id).second) ++readers_[operand->id];
        const auto maker = makers_.find(operand.hash());
        if (maker != makers_.end() && users_[maker->second].insert(id).second) ++waits_[id];
      }
      for (const Tensor& result : groups_[id].results) makers_[result.hash()] = id;
    }
    for (const Tensor& check : graph.checks) {
      if (makers_.contains(check.hash())) checkers_.insert(makers_.at(check.hash()));
    }
    for (const Tensor& output : graph.outputs) {
      if (output->kind == TensorKind::kInput) wishers_.emplace(output->id, kNoGroup);
    }
  }

  void wish(const Tensor& result, int input) {
    if (!makers_.contains(result.hash()) || wishers_.contains(input)) return;
    Group& group = groups_[makers_.at(result.hash())];
    if (std::ranges::count(group.overwrites, result, &std::pair<Tensor, int>::first) > 0 ||
        !can_overwrite(group, result, input))
      return;
    group.overwrites.emplace_back(result, input);
    wishers_[input] = makers_.at(result.hash());
  }

  // In the given order, but a kernel waits while it would lose an overwrite. If all would, the smallest loss goes
  // first.
  std::vector<Group> run() {
    std::vector<Group> ordered;
    for (int id = 0; id < std::ssize(groups_); ++id) {
      if (waits_[id] == 0) make_ready(id);
    }
    while (!ready_.empty()) {
      const int id = std::get<int>(ready_.extract(ready_.begin()).value());
      turns_.erase(id);
      std::erase_if(groups_[id].overwrites, [&](const auto& overwrite) { return is_too_early(id, overwrite.second); });
      for (const int input : inputs_[id]) {
        if (--readers_[input] <= 1 && wishers_.contains(input)) reconsider(wishers_.at(input));
      }
      if (checkers_.erase(id) > 0 && checkers_.empty()) {
        for (const auto& [input, wisher] : wishers_) reconsider(wisher);
      }
      for (const int user : users_[id]) {
        if (--waits_[user] == 0) make_ready(user);
      }
      ordered.push_back(std::move(groups_[id]));
    }
    return ordered;
  }

 private:
  static constexpr int kNoGroup = -1;

  using Turn = std::tuple<double, bool, int>;  // The least goes first. It ends with the group.

  void make_ready(int id) {
    const double lost = bytes_lost(id);
    ready_.insert(turns_[id] = {lost, lost == 0 && is_small_update(id), id});
  }

  void reconsider(int id) {
    if (!turns_.contains(id)) return;
    ready_.erase(turns_.at(id));
    make_ready(id);
  }

  // These come last, where they can share one launch.
  bool is_small_update(int id) const {
    constexpr double kMostCycles = 8000;
    return users_[id].empty() && !groups_[id].overwrites.empty() && groups_[id].tiling.cycles < kMostCycles;
  }

  bool is_too_early(int id, int input) {
    return !checkers_.empty() || readers_[input] > (inputs_[id].contains(input) ? 1 : 0);
  }

  // A kernel that computes a check loses its overwrites in any order.
  double bytes_lost(int id) {
    if (checkers_.contains(id)) return 0;
    double bytes = 0;
    for (const auto& [result, input] : groups_[id].overwrites) bytes += is_too_early(id, input) ? bytes_of(result) : 0;
    return bytes;
  }

  std::vector<Group> groups_;
  std::vector<std::set<int>> users_;
  std::vector<int> waits_;
  std::vector<std::set<int>> inputs_;
  HashMap<int> makers_;
  std::map<int, int> readers_;  // For each input, the groups that are yet to read it.
  std::set<int> checkers_;      // The groups that are yet to compute a check.
  std::map<int, int> wishers_;  // For each input that is taken, the group that may overwrite it.
  std::set<Turn> ready_;
  std::map<int, Turn> turns_;  // Of the groups that are ready.
};

}  // namespace

std::vector<Group> with_overwrites(std::vector<Group> groups, const Graph& graph, std::span<const Overwrite> wishes) {
  Orderer orderer(std::move(groups), graph);
  for (const auto& [output, input] : wishes) orderer.wish(graph.outputs[output], input);
  for (const Tensor& output : graph.outputs) {
    const Tensor base = scatter_base(output);
    if (base && base->kind == TensorKind::kInput) orderer.wish(output, base->id);
  }
  return orderer.run();
}

}  // namespace xlalite::passes
