// Gives the free holes in malloc's heap back to the system, while a loop fills a list with TensorFlow's tensors.
//
// Each item that stays may leave a freed tensor of its own size behind it. glibc cannot use such a hole for the next
// one, since an aligned block needs some more room. Without trimming, the list would take up to twice its size.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstddef>

namespace xlalite::runtime {

class HeapTrimmer {
 public:
  void note_item(size_t bytes) {
    if (bytes > kMostItemBytes) return;
    stored_ += bytes;
    if (stored_ < next_trim_) return;
    // A trim visits all holes, so trims become rarer as the list grows.
    next_trim_ = stored_ + std::max(kLeastBytesBetweenTrims, stored_ / 8);
    malloc_trim(0);
  }

 private:
  // A trim also takes the pages that the next iteration would have used again. With these limits, that happens at most
  // once for 32 items.
  static constexpr size_t kMostItemBytes = 1 << 20;
  static constexpr size_t kLeastBytesBetweenTrims = 32 << 20;

  size_t stored_ = 0;
  size_t next_trim_ = kLeastBytesBetweenTrims;
};

}  // namespace xlalite::runtime
