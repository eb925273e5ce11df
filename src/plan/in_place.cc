#include "plan/in_place.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "ir/rewrite.h"
#include "schedule/cost.h"

namespace xlalite::plan {
namespace {

using namespace ir;
using namespace schedule;

bool is_input(const Tensor& tensor, int input) { return tensor->kind == TensorKind::kInput && tensor->id == input; }

// Whether the kernel reads each element of the input only in the iteration that writes it.
bool can_overwrite(const Fusion& fusion, const Tensor& result, int input) {
  const auto reads_input = [&](const Expr& read) { return is_input(read->source, input); };
  if (const Tensor base = scatter_base(result); base && is_input(base, input)) return !reads_its_base(result);
  for (const Nest& nest : fusion.nests) {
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
  Orderer(std::vector<Fusion> fusions, const Graph& graph, const Costs& costs)
      : costs_(costs),
        fusions_(std::move(fusions)),
        users_(fusions_.size()),
        waits_(fusions_.size()),
        inputs_(fusions_.size()) {
    for (int id = 0; id < std::ssize(fusions_); ++id) {
      for (const Tensor& operand : operands_of(fusions_[id])) {
        if (operand->kind == TensorKind::kInput && inputs_[id].insert(operand->id).second) ++readers_[operand->id];
        const auto maker = makers_.find(operand.hash());
        if (maker != makers_.end() && users_[maker->second].insert(id).second) ++waits_[id];
      }
      for (const Tensor& result : fusions_[id].results) makers_[result.hash()] = id;
    }
    for (const Tensor& check : graph.checks) {
      if (makers_.contains(check.hash())) checkers_.insert(makers_.at(check.hash()));
    }
    for (const Tensor& output : graph.outputs) {
      if (output->kind == TensorKind::kInput) requesters_.emplace(output->id, kNoFusion);
    }
  }

  void request_alias(const Tensor& result, int input) {
    if (!makers_.contains(result.hash()) || requesters_.contains(input)) return;
    Fusion& fusion = fusions_[makers_.at(result.hash())];
    if (std::ranges::count(fusion.overwrites, result, &std::pair<Tensor, int>::first) > 0 ||
        !can_overwrite(fusion, result, input))
      return;
    fusion.overwrites.emplace_back(result, input);
    requesters_[input] = makers_.at(result.hash());
  }

  // In the given order, but a kernel waits while it would lose an overwrite. If all would, the smallest loss goes
  // first.
  std::vector<Fusion> run() {
    std::vector<Fusion> ordered;
    for (int id = 0; id < std::ssize(fusions_); ++id) {
      if (waits_[id] == 0) make_ready(id);
    }
    while (!ready_.empty()) {
      const int id = std::get<int>(ready_.extract(ready_.begin()).value());
      turns_.erase(id);
      std::erase_if(fusions_[id].overwrites, [&](const auto& overwrite) { return is_too_early(id, overwrite.second); });
      for (const int input : inputs_[id]) {
        if (--readers_[input] <= 1 && requesters_.contains(input)) reconsider(requesters_.at(input));
      }
      if (checkers_.erase(id) > 0 && checkers_.empty()) {
        for (const auto& [input, requester] : requesters_) reconsider(requester);
      }
      for (const int user : users_[id]) {
        if (--waits_[user] == 0) make_ready(user);
      }
      ordered.push_back(std::move(fusions_[id]));
    }
    return ordered;
  }

 private:
  static constexpr int kNoFusion = -1;

  using Turn = std::tuple<double, bool, int>;  // The least goes first. It ends with the fusion.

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
    return users_[id].empty() && !fusions_[id].overwrites.empty() &&
           fusions_[id].tiling.cycles < 2 * costs_.awake_thread;
  }

  bool is_too_early(int id, int input) {
    return !checkers_.empty() || readers_[input] > (inputs_[id].contains(input) ? 1 : 0);
  }

  // A kernel that computes a check loses its overwrites in any order.
  double bytes_lost(int id) {
    if (checkers_.contains(id)) return 0;
    double bytes = 0;
    for (const auto& [result, input] : fusions_[id].overwrites) bytes += is_too_early(id, input) ? bytes_of(result) : 0;
    return bytes;
  }

  const Costs& costs_;
  std::vector<Fusion> fusions_;
  std::vector<std::set<int>> users_;
  std::vector<int> waits_;
  std::vector<std::set<int>> inputs_;
  HashMap<int> makers_;
  std::map<int, int> readers_;     // For each input, the fusions that are yet to read it.
  std::set<int> checkers_;         // The fusions that are yet to compute a check.
  std::map<int, int> requesters_;  // For each input that is taken, the fusion that may overwrite it.
  std::set<Turn> ready_;
  std::map<int, Turn> turns_;  // Of the fusions that are ready.
};

}  // namespace

std::vector<Fusion> with_overwrites(std::vector<Fusion> fusions, const Graph& graph,
                                    std::span<const Alias> alias_requests, const Costs& costs) {
  Orderer orderer(std::move(fusions), graph, costs);
  for (const auto& [output, input] : alias_requests) orderer.request_alias(graph.outputs[output], input);
  for (const Tensor& output : graph.outputs) {
    const Tensor base = scatter_base(output);
    if (base && base->kind == TensorKind::kInput) orderer.request_alias(output, base->id);
  }
  return orderer.run();
}

}  // namespace xlalite::plan
