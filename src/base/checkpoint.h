// How long work is stopped. Every pass builds or walks expressions, and each step of that is a checkpoint.
#pragma once

#include <functional>
#include <stdexcept>

namespace xlalite {

// The work is given up, whatever its input. It is no Error, so that nothing which tries another way catches it.
struct Stopped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// While it lives, this thread calls `look` about once a millisecond. That may throw. Helpers of the thread
// (threads.h) call it too.
class Supervision {
 public:
  explicit Supervision(std::function<void()> look);
  ~Supervision();
  Supervision(const Supervision&) = delete;
  Supervision& operator=(const Supervision&) = delete;

  // For a step that is too long to count as one, such as a call of LLVM.
  static void look_now();
  // Does that for this thread, on any thread.
  static std::function<void()> of_this_thread();

 private:
  static void look_from(const Supervision* innermost);

  std::function<void()> look_;
  const Supervision* outer_;
};

// For a step of up to a microsecond or so.
void checkpoint();

}  // namespace xlalite
