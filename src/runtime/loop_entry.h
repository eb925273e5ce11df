// Hands a loop from steps over to its own program, at its start or between two iterations, and takes it back if that
// program stops early.
#pragma once

#include "runtime/control_flow.h"

namespace xlalite::runtime {

// Steps keep a list as separate items, and a program keeps it as the rows of one tensor, so this converts between them.
// The program takes the rows in the list's place. After all values come three more arguments for each list: its length,
// its marks and its declared shape. The program returns the same, without the handles and the declared shapes. A list
// that only shrinks, and whose items are all equal, is passed as one row.
//
// An item that is not set becomes a row of zeros. TensorFlow treats the two alike only if the list declares all its
// sizes. Any other list that the loop writes needs marks: a bool for each row, which the program sets when it writes
// that row, and a last bool that stands for all rows. A list that needs no marks has a scalar instead.
class LoopEntry {
 public:
  LoopEntry(const ControlFlow::Step& loop, SegmentRun& run, Call& call)
      : loop_(loop), segment_(loop.segment.value().id), run_(run), call_(call) {}

  // Starts one run of the loop. `repeats` says that it is inside another loop. Such a loop may touch little of a long
  // list, so it converts its lists only after its steps have taken as long as the conversion would.
  void begin(std::span<const Value> values, bool repeats);
  // Is called before each iteration, and runs the program if it is time to try. Returns true if that has finished the
  // loop. Otherwise `values` are those of the next iteration, which steps must run.
  bool finishes(std::span<Value> values);

 private:
  bool is_due();
  std::optional<std::vector<Dims>> shapes_of_rows(std::span<const Value> values) const;
  std::vector<Value> take_arguments(std::span<Value> values, const std::vector<Dims>& shapes) const;
  void give_back(std::span<Value> arguments, std::span<Value> values, bool has_run) const;
  void carry(std::span<Value> results, std::span<Value> arguments) const;

  const ControlFlow::Step& loop_;
  int segment_;
  SegmentRun& run_;
  Call& call_;
  std::vector<size_t> lists_;  // The places of the lists among the values.
  std::vector<size_t> first_lengths_;
  int64_t iterations_ = 0;  // How many have run as steps.
  int64_t next_try_ = 0;
  bool can_enter_ = false;
  std::optional<int> programs_at_miss_;
  std::optional<Clock::Time> long_from_;
};

}  // namespace xlalite::runtime
