// Carries the precision of the x87 unit from one thread to another, on Windows.
#pragma once

#include <cstdint>

namespace pullback::os {

/// MinGW's <cmath> computes on that unit, and gives the main thread more precision than any other. oneTBB leaves the
/// setting alone there, so a result would depend on the thread that made it. Elsewhere this does nothing.
class X87Precision {
 public:
#if defined(_WIN32) && defined(__x86_64__)
  /// Notes the calling thread's.
  X87Precision() { asm volatile("fnstcw %0" : "=m"(control_)); }

  /// Calls `work` with the one that was noted.
  template <class Work>
  void apply_to(const Work& work) const {
    struct Restore {
      ~Restore() { own.set(); }
      X87Precision own;
    } const restore;
    set();
    work();
  }

 private:
  void set() const { asm volatile("fldcw %0" : : "m"(control_) : "memory"); }

  std::uint16_t control_ = 0;
#else
  template <class Work>
  void apply_to(const Work& work) const {
    work();
  }
#endif
};

}  // namespace pullback::os
