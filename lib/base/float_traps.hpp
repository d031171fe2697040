// Keeps a program's floating-point traps from firing inside the library.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <cstdint>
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
#elif defined(__aarch64__)
  NoFloatTraps() {
    asm volatile("mrs %0, fpcr" : "=r"(before_));
    if (had_traps()) set_control(before_ & ~trap_bits);
  }
  ~NoFloatTraps() {
    if (had_traps()) set_control(before_);
  }

 private:
  static constexpr std::uint64_t trap_bits = 0x9F00;
  static void set_control(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
  bool had_traps() const { return (before_ & trap_bits) != 0; }
  std::uint64_t before_ = 0;
#else
  NoFloatTraps() { std::feholdexcept(&before_); }
  ~NoFloatTraps() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
#endif
};

}  // namespace pullback::kernels
