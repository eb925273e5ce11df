// What the files of the routines share.
#pragma once

#include <complex>

#include "ir/routine.h"

namespace xlalite::ir {

extern const RoutineRow kBoxMullerRow;
extern const RoutineRow kCholeskyRow;
extern const RoutineRow kDistinctKeysRow;
extern const RoutineRow kSubstituteRow;
extern const RoutineRow kSuppressRow;
extern const RoutineRow kTopKRow;
extern const RoutineRow kTridiagonalRow;
extern const RoutineRow kTruePlacesRow;

inline Index no_scratch(const Indices& /*sizes*/) { return 0; }

// The result of the routine's own function.
Literal result_of(const RoutineRow& row, std::vector<Literal> operands, Literal result);

// The reference of a routine that only TensorFlow's kernel can judge, since each bit counts.
template <const RoutineRow& kRow>
Literal own_reference(std::span<const Literal> operands, Literal result) {
  return result_of(kRow, {operands.begin(), operands.end()}, std::move(result));
}

// The reference of a routine that is the textbook's method anyway.
Literal in_double_precision(const RoutineRow& row, std::span<const Literal> operands, Literal result);

// The row of a routine on real or complex numbers. Solver<Number>::run takes the buffers, the sizes and the rows.
template <template <typename> typename Solver, const RoutineRow& kRow>
struct OnNumbers {
  static RoutineFunction* function(DType type) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return type == DType::kF32 ? run_with_avx2<float> : run_with_avx2<double>;
#endif
    return type == DType::kF32 ? run<float> : run<double>;
  }
  static Literal reference(std::span<const Literal> operands, Literal result) {
    return in_double_precision(kRow, operands, std::move(result));
  }

  template <typename Real>
  static void run(void* const* buffers, const int64_t* /*symbols*/, int64_t begin, int64_t end) {
    const auto* sizes = static_cast<const int64_t*>(buffers[kRow.tensors]);
    // A call through a pointer would not be inlined, and so not be compiled for AVX2.
    if (sizes[0] == 1) return Solver<Real>::run(buffers, sizes + 1, begin, end);
    Solver<std::complex<Real>>::run(buffers, sizes + 1, begin, end);
  }

#ifdef __x86_64__
  // The same steps on wider vectors, and so the same bits.
  template <typename Real>
  [[gnu::target("avx2"), gnu::flatten]] static void run_with_avx2(void* const* buffers, const int64_t* symbols,
                                                                  int64_t begin, int64_t end) {
    run<Real>(buffers, symbols, begin, end);
  }
#endif
};

}  // namespace xlalite::ir
