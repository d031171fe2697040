// Turns a trace into machine code.
#pragma once

#include "kernels/codegen/machine_code.hpp"
#include "real/trace.hpp"

namespace pullback::real::inner {

/// The code of one trace. It reads its inputs from one array and writes its results after them, each with a number for
/// every lane.
class Routine {
 public:
  /// The lanes, each of which does a call of its own.
  static constexpr std::size_t narrow = 1, wide = kernels::Code::register_words / 2;

  /// Null if this machine cannot run it, or the tape would be quicker. The steps from `first_of_slopes` on make the
  /// derivatives: they may be fused, and give NaN where a selected zero meets an infinity.
  static std::unique_ptr<Routine> of(ScalarTrace& trace, std::span<const Traced> results, Place first_of_slopes,
                                     std::size_t lanes);

  std::size_t spill_bytes() const { return machine_.spill_bytes(); }
  /// False if a guard failed in any lane, or a result is not finite.
  bool run(double* vectors, void* spills) const { return machine_.run(start_, vectors, nullptr, spills); }

 private:
  kernels::MachineCode machine_;
  std::size_t start_ = 0;
};

}  // namespace pullback::real::inner
