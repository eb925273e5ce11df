// Machine code in this process.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "ir/routine.h"

namespace xlalite::runtime {

// Runs the points [begin, end) of the kernel's grid, counted in row-major order.
using KernelFunction = void(void* const* buffers, const int64_t* symbols, int64_t begin, int64_t end);

// How the function of a program's loops and branches runs the kernels that are not part of it.
struct Launcher {
  enum class Ending : uint8_t {
    kVoid,
    kFinished,
    // A loop that commits has ended early, and the results are its values between two iterations.
    kPaused,
    kInterrupted,  // By a failed check, by a cancellation, or for another thread's turn.
  };

  static constexpr int64_t kCommitted = -1;  // As both ends: the loop that commits is between two iterations.
  static constexpr int64_t kClear = -2;      // As the start: fills the buffer whose number is the end with zeros.
  // As the start: does the one of `Plan::sets` or of `Plan::late_copies` whose place is the end.
  static constexpr int64_t kSet = -3;
  static constexpr int64_t kCopy = -4;

  // Runs the launches [begin, end), or with none only looks in. Returns 0 if the function is to return at once.
  int64_t (*launch)(Launcher* self, int64_t begin, int64_t end) noexcept = nullptr;
  Ending ending = Ending::kVoid;  // The function sets it.
  bool must_pause = false;
  int32_t failure = -1;              // A check that fails sets it to a place in `Plan::failures`.
  int64_t iterations = 0;            // Of all its loops, as it last called or returned.
  int64_t committed_iterations = 0;  // The same, as the loop that commits last ended an iteration.
};

// One kernel, one routine, or the micro-kernels of one shape. A routine has only its function.
struct Code {
  KernelFunction* function = nullptr;
  std::string object = {};  // The file that it was linked from.
  std::span<const char> memory = {};
  std::map<std::string, std::shared_ptr<const Code>> callees = {};  // Its micro-kernels, by name.
};

}  // namespace xlalite::runtime
