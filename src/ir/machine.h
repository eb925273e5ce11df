// What the compiler knows of the processor.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ir/elements.h"

namespace xlalite::ir {

// Up to this stride, whole vectors and shuffles beat a gather. It is also the width of a transposed tile.
inline constexpr int kWidestShuffle = 8;
// Each row of a register tile needs an address register, of which x86 has few.
inline constexpr int kMostTileRows = 6;

// Every estimate of time is made of these. Each is in cycles of one core, for the unit that its comment names. They
// are the same on every machine, so that plans and the order of sums do not depend on a measurement. The last word
// says where a value came from: the latencies and throughputs that x86 cores have had since Haswell (core), a count of
// instructions (counted), a timing (timed), or no measurement at all (guessed). build/measure_costs times those that a
// small loop can show on the machine at hand.
struct Costs {
  double operation = 0.5;       // A vector instruction or a multiply-add. Core.
  double latency = 4;           // An addition or a multiply-add that waits for the one before it. Core.
  double load = 0.5;            // A vector from the first-level cache. Core.
  double store = 1;             // A vector to it. Core.
  double shuffled_load = 1.5;   // Each vector that a reversed or a strided load reads and shuffles. Counted.
  double transposed = 4;        // A vector that is read or written through a transposed block. Counted.
  double gathered_lane = 1.25;  // An element that is read at a large stride. Timed.
  double scattered_lane = 2;    // An element that is written so. Counted.
  double irregular_lane = 4;    // An element whose address takes arithmetic of its own. Guessed.
  double lane_fold = 8;         // Folding the lanes of a vector into one number. Counted.
  double loop = 2;              // Entering an inner loop. Counted.
  double masked_tail = 2;       // The last, partial vector of a loop. Guessed.

  double copied_byte = 0.03;  // A byte that is copied within the first-level cache. Core.
  double l2_byte = 0.03;      // A byte that a kernel passes through the second-level cache. Timed.
  double l3_byte = 0.075;     // The same for the third. Timed.
  double memory_byte = 0.2;   // The same for memory, at about 10 GB/s. Timed.
  double reread_byte = 0.06;  // A byte that a matrix product prefetches again from beyond the second level. Guessed.
  double byte_from_memory = 0.25;  // A byte of a filter that comes from memory for a few rows only. Guessed.

  double cores_of_memory = 8;  // More than these together read memory no faster. Guessed.

  double task = 10;       // A point of a kernel's grid. Guessed.
  double kernel = 100;    // A launch on one thread. Guessed.
  double thread = 40000;  // The least work that pays for waking a thread, which takes 20 microseconds. Timed.
  // The least work of a whole run that does. The pool's thread spins afterwards, where the caller would have woken up.
  double team = 600000;        // Timed.
  double awake_thread = 4000;  // The least work for a thread that still spins. Guessed.
  double chunk = 20000;        // The work that a thread takes at a time, with one atomic exchange. Guessed.

  double product_call = 150;  // A call of `multiply`. Timed.
  double product_tile = 15;   // Loading and storing a register tile, which a wide core hides. Counted.
  double product_row = 5;     // Finding the address of a row. Timed.
  // Winograd's transform of one tile, for a vector of channels. Guessed.
  double winograd_input = 60;
  double winograd_output = 50;
  double winograd_filter = 120;

  double tensorflow_op = 2000;    // An op in TensorFlow's executor. Timed.
  double cluster = 8000;          // A cluster's two ops, and a run of an empty program. Timed.
  double math_gain = 0.5;         // What an element of a math function takes less than in TensorFlow. Timed.
  double fourier_gain = 2;        // The same for an element of a Fourier transform or a warp. Timed.
  double small_matrix_gain = 50;  // The same for an element of a small factorisation. Timed.
};

struct Machine {
  // The rows of the micro-kernel's tile: beside its accumulators, a row of one operand and an element of the other.
  int tile_rows(int vectors) const { return std::min((vector_registers - vectors - 1) / vectors, kMostTileRows); }
  // The terms that the micro-kernel sums in one go, so that its part of a panel stays in the first-level cache.
  int64_t tile_depth(int vectors) const { return std::max<int64_t>(l1_bytes / 2 / vectors / vector_bytes, 128); }

  bool has_dot(const Elements& elements) const { return (dot_elements & bit_of(elements)) != 0; }

  // That many cycles of one core, of which some wait for memory, take this long on several.
  double elapsed(double cycles, double memory_cycles, double busy_cores) const {
    return std::max(cycles / busy_cores, memory_cycles / costs.cores_of_memory);
  }

  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  // Those that the plan is for. It runs on any number of threads, and gives the same bits on each.
  int cores = 2;
  Costs costs = {};
  bool is_gpu = false;
  bool repeats = false;  // The kernels run in a loop.
  // The elements of several terms to a lane that are faster than wider ones.
  uint32_t dot_elements = bit_of(kBytePairs);
  bool rounds_products = false;  // The user lets large products round their operands to bfloat16.
  bool may_limit_sizes = true;   // A plan may be good only up to some sizes, since other calls get another one.
};

}  // namespace xlalite::ir
