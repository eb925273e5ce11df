// Remembers the misses of a cluster's segments, and chooses which to compile next. A miss is a run that found no
// program.
#pragma once

#include <atomic>
#include <deque>

#include "ir/guards.h"

namespace xlalite::jit {

// Segments form a tree: a parent's program does the work of all its parts. So the misses of a part wait until the part
// is wanted, which is when its parent's program cannot serve, or when it is a loop that has run for long. The owner
// must hold a lock for every method but `is_wanted`.
class Backlog {
 public:
  struct Miss {
    int segment;
    std::vector<ir::Example> examples;
  };

  void add_segment(int parent) { segments_.emplace_back().parent = parent; }

  // Whether a miss with these arguments would add anything to those that are already waiting.
  bool is_news(int segment, std::span<const ir::Argument> arguments) const;
  void add(Miss miss) { segments_[miss.segment].misses.push_back(std::move(miss.examples)); }
  void need(int segment) { segments_[segment].is_needed = true; }
  void need_parts_of(int segment);
  // Adds to the number of calls that have been in this loop for long. `count` is negative when they leave.
  void add_long_runs(int segment, int count) { segments_[segment].long_runs += count; }

  bool is_wanted(int segment) const { return segments_[segment].is_needed || segments_[segment].long_runs > 0; }
  bool has_work() const;
  // Removes the next miss to compile. Long loops come first, and then parents before their parts.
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
