// Comes before generated CUDA C++, so that the host's compiler takes it. stand_in.cc plays the blocks and warps.
#pragma once

// NOLINTBEGIN: these are CUDA's names.
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ static inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(fact)

extern "C" {
struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, gridDim;
void __syncthreads();
void __syncwarp(unsigned mask);
void exchange_in_warp(unsigned mask, void* value, unsigned bytes, int apart);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int apart) {
  exchange_in_warp(mask, &value, sizeof(T), apart);
  return value;
}

inline float from_f16(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
inline unsigned short to_f16(float wide) { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(wide)); }

// <cmath> would take longer to compile than most kernels.
#define XLALITE_UNARY(name)       \
  extern "C" double name(double); \
  inline float name##f(float x) { return name(x); }
#define XLALITE_BINARY(name)              \
  extern "C" double name(double, double); \
  inline float name##f(float x, float y) { return name(x, y); }
// clang-format off
XLALITE_UNARY(fabs) XLALITE_UNARY(floor) XLALITE_UNARY(ceil) XLALITE_UNARY(rint) XLALITE_UNARY(sqrt)
XLALITE_UNARY(rsqrt) XLALITE_UNARY(exp) XLALITE_UNARY(expm1) XLALITE_UNARY(log) XLALITE_UNARY(log1p)
XLALITE_UNARY(sin) XLALITE_UNARY(cos) XLALITE_UNARY(tan) XLALITE_UNARY(asin) XLALITE_UNARY(acos) XLALITE_UNARY(atan)
XLALITE_UNARY(sinh) XLALITE_UNARY(cosh) XLALITE_UNARY(tanh) XLALITE_UNARY(asinh) XLALITE_UNARY(acosh)
XLALITE_UNARY(atanh) XLALITE_UNARY(erf) XLALITE_UNARY(erfc) XLALITE_UNARY(erfinv) XLALITE_UNARY(normcdfinv)
XLALITE_UNARY(lgamma) XLALITE_BINARY(fmod) XLALITE_BINARY(pow) XLALITE_BINARY(atan2)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
// clang-format on
// NOLINTEND
