// TensorFlow's threads treat denormal numbers as zero, so every thread that computes for us does too.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace xlalite {

class FlushDenormals {
 public:
  FlushDenormals() : saved_(mode()) { set_mode(saved_ | kFlushBits); }
  ~FlushDenormals() { set_mode(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint32_t kFlushBits = 0x8040;  // MXCSR: flush to zero, and denormals are zero.
  static uint32_t mode() { return _mm_getcsr(); }
  static void set_mode(uint32_t bits) { _mm_setcsr(bits); }
#else
  static constexpr uint32_t kFlushBits = 1U << 24;  // FPCR: flush to zero.
  static uint32_t mode() { return __builtin_aarch64_get_fpcr(); }
  static void set_mode(uint32_t bits) { __builtin_aarch64_set_fpcr(bits); }
#endif

  uint32_t saved_;
};

}  // namespace xlalite
