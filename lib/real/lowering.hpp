// Turns a trace into machine code.
#pragma once

#include "kernels/machine_code.hpp"
#include "real/trace.hpp"

namespace pullback::real::inner {

/// The code of one trace. It reads its inputs from one array and writes its results after them, each as a vector.
class Routine {
 public:
  /// A narrow routine needs the same number in both lanes. A wide one does a call in each lane.
  static constexpr std::size_t narrow = 2, wide = 4;

  /// Null if this machine cannot run it. The steps from `first_of_reverse` on are the last reverse pass: they may be
  /// fused, and give NaN where a selected zero meets an infinity.
  static std::unique_ptr<Routine> of(Trace& trace, std::span<const Traced> results, Place first_of_reverse,
                                     std::size_t lanes);

  std::size_t spill_bytes() const { return machine_.spill_bytes(); }
  /// False if a guard failed in any lane.
  bool run(double* vectors, void* spills) const { return machine_.run(start_, vectors, nullptr, spills); }

 private:
  kernels::MachineCode machine_;
  std::size_t start_ = 0;
};

}  // namespace pullback::real::inner
