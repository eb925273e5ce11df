// The time and memory that one compilation may take.
#pragma once

#include <cstdint>

namespace xlalite::jit {

// Counts what the thread that made it takes from then on. Other threads and a busy machine do not use it up.
class Budget {
 public:
  Budget(double seconds, int64_t megabytes);

  // Throws Stopped if it is spent.
  void check() const;

 private:
  double seconds_;
  int64_t megabytes_;
  double first_second_;
  int64_t first_touched_;
  int64_t first_resident_;
};

}  // namespace xlalite::jit
