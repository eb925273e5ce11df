// Times early calls of a cluster on both paths, and gives it back to TensorFlow for the sizes at which it clearly
// loses.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/forks.h"

namespace xlalite::jit {

// Any number of threads may use one.
class SpeedCheck {
 public:
  // How a call ran.
  enum class Path : uint8_t {
    kCompiled,
    kProbe,   // In TensorFlow, since `wants_tensorflow` said so.
    kNoCode,  // In TensorFlow, perhaps while the compiler took a core.
  };

  static constexpr int kSizes = 128;  // The classes of calls with no company.

  SpeedCheck(int64_t ops, std::function<void(const std::string& reason)> on_loss)
      : ops_(ops), on_loss_(std::move(on_loss)) {}

  // Calls compete only with calls of about their size, which is the number of elements of their inputs. Those beside
  // other calls have classes of their own: TensorFlow gains by running ops side by side only while cores are idle.
  static int class_of(int64_t elements, bool has_company);

  bool is_open(int size_class) const { return states_[size_class] < State::kWon; }
  bool wants_tensorflow(int size_class) const {
    const State state = states_[size_class];
    return state == State::kProbing || state == State::kLost;
  }
  void note(int size_class, Path path, int64_t nanoseconds);
  // For a cluster whose work the sizes of its inputs do not tell, such as a loop: the times of one call on both paths.
  void note_probe_on_both_paths(int size_class, int64_t compiled_nanoseconds, int64_t nanoseconds_in_tensorflow);
  // The cluster keeps its code for calls of that size, with no verdict.
  void give_up(int size_class) { states_[size_class] = State::kWon; }
  void expect_direct_calls() { is_called_directly_ = true; }

 private:
  enum class State : uint8_t { kWarming, kProbing, kWon, kLost };
  static constexpr int kClasses = 2 * kSizes;

  struct Times {
    std::vector<int64_t> compiled;
    std::vector<int64_t> probes;  // For the work of the median compiled call.
    int64_t best_with_no_code = INT64_MAX;
    size_t runs_with_no_code = 0;
  };

  void win_clearly(int size_class);
  void judge(int size_class, const Times& times);

  int64_t ops_;
  std::function<void(const std::string&)> on_loss_;
  std::array<std::atomic<State>, kClasses> states_ = {};
  std::atomic<bool> is_called_directly_ = false;
  Mutex mutex_;
  std::map<int, Times> times_;
  bool has_run_in_tensorflow_ = false;
};

}  // namespace xlalite::jit
