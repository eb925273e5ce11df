// The calls of a cluster's segments that found no program, and which of them the compile thread takes next.
#pragma once

#include <atomic>
#include <deque>

#include "ir/guards.h"

namespace xlalite::jit {

// A segment's programs are of no use once its parent has one. So its misses wait until it is needed: the parent has
// failed, or the segment is a loop that cannot wait. Its owner must lock it, but for `is_wanted`.
class Backlog {
 public:
  struct Miss {
    int segment;
    std::vector<ir::Example> examples;
  };

  void add_segment(int parent) { segments_.emplace_back().parent = parent; }

  // Whether the call tells anything that its misses do not.
  bool is_news(int segment, std::span<const ir::Argument> arguments) const;
  void add(Miss miss) { segments_[miss.segment].misses.push_back(std::move(miss.examples)); }
  void need(int segment) { segments_[segment].is_needed = true; }
  void need_parts_of(int segment);
  // Counts the calls that are in a long run of the loop.
  void add_long_runs(int segment, int count) { segments_[segment].long_runs += count; }

  bool is_wanted(int segment) const { return segments_[segment].is_needed || segments_[segment].long_runs > 0; }
  bool has_work() const;
  // Long loops come first, and then parents before their parts.
  std::optional<Miss> take();

 private:
  struct Segment {
    int parent = -1;
    std::atomic<bool> is_needed = false;
    std::atomic<int> long_runs = 0;
    std::deque<std::vector<ir::Example>> misses;
  };

  std::deque<Segment> segments_;
};

}  // namespace xlalite::jit
