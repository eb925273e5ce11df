// Non-maximum suppression: boxes are taken by falling score, unless they overlap one that is taken.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/routines/rows.h"

namespace xlalite::ir {
namespace {

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])),
        area((bottom - top) * (right - left)) {}

  // The intersection over the union.
  float overlap(const Box& other) const {
    if (area <= 0 || other.area <= 0) return 0;
    const float shared = std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F) *
                         std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F);
    return shared / (area + other.area - shared);
  }

  float top, left, bottom, right, area;
};

struct ScoredBox {
  float score;
  int32_t box;
  int32_t compared;  // With that many of the boxes that are taken.
};

struct Settings {
  float most_overlap;
  float least_score;  // A box needs more.
  float sigma;        // If it is positive, an overlap only lowers a score.
};

// Lowers the candidate's score for each box that was taken since it was last looked at. False if one rules it out.
bool survives(ScoredBox& candidate, const Box& box, std::span<const Box> taken, const Settings& settings) {
  const bool is_soft = settings.sigma > 0;
  const float scale = is_soft ? -0.5F / settings.sigma : 0;
  for (auto at = std::ssize(taken) - 1; at >= candidate.compared && candidate.score > settings.least_score; --at) {
    const float overlap = box.overlap(taken[at]);
    if (!is_soft && overlap > settings.most_overlap) return false;
    if (is_soft) candidate.score *= std::exp(scale * overlap * overlap);
    if (!is_soft && std::isnan(overlap)) candidate.score *= 0;
  }
  candidate.compared = static_cast<int32_t>(taken.size());
  return candidate.score > settings.least_score;
}

void suppress(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
  const Settings settings = *static_cast<const Settings*>(buffers[2]);
  const auto* sizes = static_cast<const int64_t*>(buffers[3]);
  const int64_t count = sizes[0];
  const int64_t most = sizes[1];
  const int64_t rows_for_boxes = sizes[2];
  auto* const heap = static_cast<ScoredBox*>(buffers[5]);
  auto* const taken = reinterpret_cast<Box*>(heap + count);
  const auto is_worse = [](const ScoredBox& a, const ScoredBox& b) {
    return a.score < b.score || (a.score == b.score && a.box > b.box);
  };
  for (int64_t row = begin; row < end; ++row) {
    const float* scores = static_cast<const float*>(buffers[0]) + row * count;
    const float* corners = static_cast<const float*>(buffers[1]) + row / rows_for_boxes * count * 4;
    int32_t* result = static_cast<int32_t*>(buffers[4]) + row * (2 * most + 1);
    std::fill_n(result, 2 * most + 1, 0);
    ScoredBox* last = heap;
    for (int32_t box = 0; box < count; ++box) {
      if (scores[box] > settings.least_score) *last++ = {scores[box], box, 0};
    }
    std::make_heap(heap, last, is_worse);
    for (int32_t& done = result[0]; done < most && last != heap;) {
      std::pop_heap(heap, last, is_worse);
      ScoredBox& next = *--last;
      const float before = next.score;
      const Box box(corners + int64_t{4} * next.box);
      if (!survives(next, box, {taken, taken + done}, settings)) continue;
      if (next.score != before) {
        std::push_heap(heap, ++last, is_worse);
        continue;
      }
      taken[done] = box;
      result[1 + done] = next.box;
      result[1 + most + done++] = std::bit_cast<int32_t>(next.score);
    }
  }
}

Index suppression_scratch(const Indices& sizes) {
  return sizes[0] * int64_t{sizeof(ScoredBox)} + sizes[1] * int64_t{sizeof(Box)};
}

}  // namespace

constinit const RoutineRow kSuppressRow = {.name = "suppress",
                                           .types = {DType::kF32},
                                           .tensors = 3,
                                           .sizes = 3,
                                           .result_type = DType::kI32,
                                           .cycles = 30,
                                           .scratch_bytes = suppression_scratch,
                                           .function = [](DType) { return suppress; },
                                           .reference = own_reference<kSuppressRow>};

}  // namespace xlalite::ir
