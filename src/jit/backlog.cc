#include "jit/backlog.h"

#include <algorithm>

namespace xlalite::jit {

// The first few may differ in a counter that sets a size. Later ones count only for new shapes.
bool Backlog::is_news(int segment, std::span<const ir::Argument> arguments) const {
  constexpr size_t kOfAnyShapes = 3;
  constexpr size_t kMostMisses = 8;
  const std::deque<std::vector<ir::Example>>& misses = segments_[segment].misses;
  const auto has_its_shapes = [&](const std::vector<ir::Example>& examples) {
    return std::ranges::equal(examples, arguments, std::ranges::equal, &ir::Example::dims, &ir::Argument::dims);
  };
  return misses.size() < kOfAnyShapes || (misses.size() < kMostMisses && std::ranges::none_of(misses, has_its_shapes));
}

void Backlog::need_parts_of(int segment) {
  for (Segment& part : segments_) {
    if (part.parent == segment) part.is_needed = true;
  }
}

bool Backlog::has_work() const {
  for (int id = 0; id < std::ssize(segments_); ++id) {
    if (is_wanted(id) && !segments_[id].misses.empty()) return true;
  }
  return false;
}

std::optional<Backlog::Miss> Backlog::take() {
  for (const bool must_be_long : {true, false}) {
    for (int id = 0; id < std::ssize(segments_); ++id) {
      Segment& segment = segments_[id];
      if (segment.misses.empty() || !(must_be_long ? segment.long_runs > 0 : is_wanted(id))) continue;
      Miss miss{id, std::move(segment.misses.front())};
      segment.misses.pop_front();
      return miss;
    }
  }
  return std::nullopt;
}

}  // namespace xlalite::jit
