// Decides when a call's loops let other threads use its variables.
//
// A loop runs undisturbed until another thread waits for one of its variables, or has changed one. It then gives a turn
// between two iterations. A program that cannot pause there is abandoned, and steps repeat its iterations. They use the
// values that the program had, so the other thread's change shows from the iteration in which it happened. A thread
// that waits for a lock gets it at the first repeated iteration, after the writes in front of the loop.
#pragma once

#include "base/clock.h"
#include "runtime/value.h"

namespace xlalite::runtime {

// The caller's side of a call's variables.
class SharedVariables {
 public:
  virtual ~SharedVariables() = default;
  // Whether another thread waits for a variable that the call has locked.
  virtual bool has_waiters() const { return false; }
  // Whether another thread has written to a variable since the call took its value.
  virtual bool has_changes() const { return false; }
  // Hides what other threads write from the call, and from its steps in TensorFlow, until the next turn.
  virtual void isolate(std::deque<Variable>& /*variables*/) {}
  // Commits and unlocks the variables, while the call stays isolated. The call must not write after that. Returns false
  // if the isolation would need too large a copy.
  virtual bool admit_waiters(std::deque<Variable>& /*variables*/) { return false; }
  // Commits the variables, lets other threads use them, and then reads their values again.
  virtual void give_turn(std::deque<Variable>& /*variables*/) {}
  // Counts how often the call has let go of its variables. Each time, some may have changed at the same address.
  virtual int64_t releases() const { return 0; }
};

class Turns {
 public:
  Turns(SharedVariables& shared, std::deque<Variable>& variables) : shared_(shared), variables_(variables) {}

  // Whether the call should give a turn. Once true, it stays true until the turn is given. `running` is the number of
  // iterations that the running program has done.
  bool is_wanted(int64_t running = 0);
  // Whether a turn has been wanted for so long that it cannot wait for the end of the iteration.
  bool is_overdue() const;
  void give();
  // Is called before each segment that writes to a variable. It ends an isolation in which the call must not write.
  void prepare_to_write();

  // Notes that these iterations are done.
  void count(int64_t iterations) { iterations_to_repeat_ -= iterations; }
  // Notes that a program was abandoned after that many iterations, and isolates the call while steps repeat them.
  void repeat(int64_t iterations);

  // If a turn was wanted, gives the time until which later calls should take steps from their start, so that they lose
  // no work.
  std::optional<Clock::Time> contended_until() const;

 private:
  SharedVariables& shared_;
  std::deque<Variable>& variables_;
  std::optional<Clock::Time> first_look_;
  Clock::Time next_look_;
  std::optional<Clock::Time> wanted_since_;
  bool was_wanted_ = false;
  bool is_repeating_ = false;
  bool has_admitted_waiters_ = false;
  int64_t iterations_to_repeat_ = 0;
};

}  // namespace xlalite::runtime
