// Keeps a program's floating-point traps from firing inside the library.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace pullback::kernels {

/// Masks them while it lives. A kernel computes in lanes that hold no element, and on both sides of a choice, so it
/// raises exceptions that have nothing to do with its results.
class NoFloatTraps {
 public:
  NoFloatTraps(const NoFloatTraps&) = delete;
  NoFloatTraps& operator=(const NoFloatTraps&) = delete;

#if defined(__x86_64__)
  NoFloatTraps() : before_(_mm_getcsr()) {
    if (had_traps()) _mm_setcsr(before_ | _MM_MASK_MASK);
  }
  ~NoFloatTraps() {
    if (had_traps()) _mm_setcsr(before_);
  }

 private:
  bool had_traps() const { return (before_ & _MM_MASK_MASK) != _MM_MASK_MASK; }
  unsigned before_;
#else
  NoFloatTraps() : before_(fegetexcept()) {
    if (before_ > 0) fedisableexcept(before_);
  }
  ~NoFloatTraps() {
    if (before_ > 0) feenableexcept(before_);
  }

 private:
  int before_;
#endif
};

}  // namespace pullback::kernels
