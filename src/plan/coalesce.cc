#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/checkpoint.h"
#include "base/error.h"
#include "plan/control.h"
#include "schedule/cost.h"

namespace xlalite::plan {
namespace {

using namespace ir;

// The moments at which a buffer's elements are needed. Each statement has three: its start, its work and its end.
class Lifetime {
 public:
  enum Part : uint8_t { kStart, kWork, kEnd };

  explicit Lifetime(size_t statements = 0) : words_((3 * statements + 63) / 64) {}

  // False if it had that moment.
  bool add(int statement, Part part) {
    first = std::min(first, statement);
    last = std::max(last, statement);
    const int bit = 3 * statement + part;
    const uint64_t before = words_[bit / 64];
    return (words_[bit / 64] |= uint64_t{1} << bit % 64) != before;
  }

  // Takes the other in, unless both have a moment. The work of the statement `shared` does not count.
  bool join(const Lifetime& other, int shared) {
    const int bit = 3 * shared + kWork;
    for (int at = 0; at < std::ssize(words_); ++at) {
      const uint64_t allowed = shared >= 0 && at == bit / 64 ? uint64_t{1} << bit % 64 : 0;
      if ((words_[at] & other.words_[at] & ~allowed) != 0) return false;
    }
    std::ranges::transform(words_, other.words_, words_.begin(), std::bit_or());
    first = std::min(first, other.first);
    last = std::max(last, other.last);
    return true;
  }

  void keep_only_its_ends() { words_ = {}; }

  int first = INT32_MAX;
  int last = -1;

 private:
  std::vector<uint64_t> words_;
};

class Coalescer {
 public:
  explicit Coalescer(Plan& plan)
      : plan_(plan), readers_(plan.buffers.size()), writers_(plan.buffers.size()), merged_into_(plan.buffers.size()) {
    std::iota(merged_into_.begin(), merged_into_.end(), 0);
    add_controls(plan.control, 0);
    for (size_t at = plan.controlled; at < plan.launches.size(); ++at) add_launch(static_cast<int>(at), 0);
    const int end = add_statement();
    for (const int id : plan.outputs) readers_[id].push_back(end);
    for (const int id : plan.checks) readers_[id].push_back(end);
    // Time and memory grow with the statements times the buffers.
    constexpr size_t kMostStatements = 1 << 15;
    if (statements_.size() > kMostStatements) throw Unsupported("it has more than {} statements", kMostStatements);
  }

  std::multimap<size_t, int> run() {
    std::vector<bool> may_merge(plan_.buffers.size());
    std::erase_if(wishes_, [&](const Wish& wish) { return !is_movable(wish.from) || !is_movable(wish.to); });
    for (const Wish& wish : wishes_) may_merge[wish.from] = may_merge[wish.to] = true;
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      lifetimes_.push_back(is_movable(id) ? lifetime_of(id) : Lifetime());
      if (!may_merge[id]) lifetimes_.back().keep_only_its_ends();
    }
    // The costliest copies go first.
    std::ranges::stable_sort(wishes_, std::greater(), [&](const Wish& wish) {
      return std::pair(wish.depth, schedule::typical(plan_.buffers[wish.to].elements));
    });
    for (const Wish& wish : wishes_) merge(merged(wish.from), merged(wish.to), wish.launch);
    rename(plan_.control);
    for (Launch& launch : plan_.launches) {
      for (int& id : launch.buffers) id = merged(id);
      if (launch.base >= 0) launch.base = merged(launch.base);
    }

    std::multimap<size_t, int> uses;
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (merged(id) != id || lifetimes_[id].last < 0) continue;
      const Operation& first = statements_[lifetimes_[id].first];
      uses.emplace(first.is_launch ? first.launches_before : std::max(first.launches_before - 1, 0), id);
      uses.emplace(statements_[lifetimes_[id].last].launches_before, id);
    }
    return uses;
  }

 private:
  struct Operation {
    std::vector<int> predecessors;
    int launches_before;
    bool is_launch = false;
  };

  // Two buffers that would be better as one.
  struct Wish {
    int from;
    int to;
    int depth;
    int launch = -1;  // The statement that may have one as its operand and the other as its result.
  };

  int add_statement() {
    const auto id = static_cast<int>(statements_.size());
    statements_.push_back({std::exchange(latest_, {id}), launch_count_});
    return id;
  }

  void add_launch(int at, int depth) {
    const Launch& launch = plan_.launches[at];
    const int statement = add_statement();
    statements_[statement].is_launch = true;
    ++launch_count_;
    for (size_t left = launch.buffers.size(); const int id : launch.buffers) {
      (left-- > launch.results ? readers_ : writers_)[id].push_back(statement);
      if (launch.is_preparation) prepared_.insert(id);
    }
    if (std::cmp_greater_equal(at, plan_.controlled)) return;  // Those overwrite the caller's inputs alone.
    for (const auto& [result, operand] : launch.kernel.overwrites)
      wishes_.push_back({launch.buffers[operand], launch.buffers[result], depth, statement});
  }

  void add_controls(const std::vector<Control>& controls, int depth) {
    for (const Control& control : controls) {
      if (control.kind == Control::Kind::kLaunch) {
        add_launch(control.first, depth);
        if (plan_.launches[control.first].host) exits_.push_back(latest_[0]);
        continue;
      }
      const int statement = add_statement();
      if (control.first >= 0) readers_[control.first].push_back(statement);
      if (control.kind == Control::Kind::kCopy) {
        writers_[control.second].push_back(statement);
        if (control.first >= 0) wishes_.push_back({control.first, control.second, depth});
      } else if (control.kind == Control::Kind::kCheck || control.kind == Control::Kind::kSet) {
        exits_.push_back(statement);
      } else if (control.kind == Control::Kind::kWhile) {
        if (control.commits) exits_.clear();
        add_controls(control.bodies[0], depth + 1);
        const int end_of_iteration = exits_.emplace_back(add_statement());
        statements_[statement].predecessors.push_back(end_of_iteration);
        latest_ = {statement};
        // Its values are thus needed at each check, and nothing overwrites one before the last of those.
        if (control.commits) std::ranges::copy(exits_, std::back_inserter(latest_));
      } else if (control.kind == Control::Kind::kBranch) {
        std::vector<int> ends;
        for (const std::vector<Control>& body : control.bodies) {
          latest_ = {statement};
          add_controls(body, depth);
          std::ranges::copy(latest_, std::back_inserter(ends));
        }
        latest_ = std::move(ends);
      }
    }
  }

  // The others get their memory or their elements from the runtime.
  bool is_movable(int id) const {
    const Buffer& buffer = plan_.buffers[id];
    return (buffer.home == Buffer::Home::kTemporary || buffer.home == Buffer::Home::kOutput) &&
           !buffer.is_prefilled() && buffer.overwrites < 0;
  }

  // From each reader back to the writers.
  Lifetime lifetime_of(int id) const {
    Supervision::look_now();
    Lifetime lifetime(statements_.size());
    std::vector<int> open;
    for (const int reader : readers_[id]) {
      if (statements_[reader].is_launch) lifetime.add(reader, Lifetime::kWork);
      if (lifetime.add(reader, Lifetime::kStart)) open.push_back(reader);
    }
    for (const int writer : writers_[id]) {
      if (statements_[writer].is_launch) lifetime.add(writer, Lifetime::kWork);
      lifetime.add(writer, Lifetime::kEnd);
    }
    while (!open.empty()) {
      const int later = open.back();
      open.pop_back();
      for (const int statement : statements_[later].predecessors) {
        lifetime.add(statement, Lifetime::kEnd);
        if (std::ranges::binary_search(writers_[id], statement)) continue;
        lifetime.add(statement, Lifetime::kWork);
        if (lifetime.add(statement, Lifetime::kStart)) open.push_back(statement);
      }
    }
    return lifetime;
  }

  void merge(int a, int b, int launch) {
    if (plan_.buffers[b].home == Buffer::Home::kOutput) std::swap(a, b);
    const bool is_kept = prepared_.contains(a) || prepared_.contains(b);
    if (a == b || is_kept || plan_.buffers[b].home == Buffer::Home::kOutput) return;
    // A late output has no memory before the last set.
    if (plan_.buffers[a].is_late != plan_.buffers[b].is_late ||
        (plan_.buffers[a].is_late && plan_.buffers[a].home == Buffer::Home::kOutput))
      return;
    if (lifetimes_[a].join(lifetimes_[b], launch)) merged_into_[b] = a;
  }

  int merged(int id) {
    while (merged_into_[id] != id) id = merged_into_[id] = merged_into_[merged_into_[id]];
    return id;
  }

  void rename(std::vector<Control>& controls) {
    for (Control& control : controls) {
      for (std::vector<Control>& body : control.bodies) rename(body);
      if (control.kind == Control::Kind::kLaunch) continue;
      if (control.first >= 0) control.first = merged(control.first);
      if (control.kind == Control::Kind::kCopy) control.second = merged(control.second);
    }
  }

  Plan& plan_;
  std::vector<Operation> statements_;
  std::vector<int> latest_;  // The statements that the next one follows.
  std::vector<int> exits_;   // Checks, and the ends of iterations, where a call may be cancelled.
  int launch_count_ = 0;
  std::vector<Wish> wishes_;
  std::set<int> prepared_;  // The buffers of preparations, which may run ahead of all else.
  // For each buffer.
  std::vector<std::vector<int>> readers_;
  std::vector<std::vector<int>> writers_;
  std::vector<int> merged_into_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

std::multimap<size_t, int> coalesce_buffers(Plan& plan) { return Coalescer(plan).run(); }

}  // namespace xlalite::plan
