// One trace of `real::jit`, ready to run.
#pragma once

#include "base/float_traps.hpp"
#include "core/failure.hpp"
#include "real/inputs.hpp"
#include "real/lowering.hpp"

namespace pullback::real::inner {

template <class T>
T only(const std::vector<T>& results) {
  if (results.size() != 1)
    detail::fail("real::jit", "this needs a function that gives one scalar, but it gave ", results.size());
  return results[0];
}

constexpr bool is_jacobian(Wanted wanted) {
  return wanted == Wanted::jacobian || wanted == Wanted::jacobian_and_values;
}

class Replay {
 public:
  /// Traces the first of the calls.
  Replay(const JitCall& call, const Inputs& inputs, Wanted wanted);

  /// Of all that the function does on these numbers.
  static std::uint64_t digest_at(const JitCall& call, const Inputs& inputs, std::span<const double> numbers);
  /// The pattern of a Jacobian or Hessian, for the branches that the function takes in this call.
  static SparseMatrix pattern_at(const JitCall& call, const Inputs& inputs, Wanted wanted);
  bool is_still_true(const JitCall& call, const Inputs& inputs) const {
    return digest_at(call, inputs, traced_at_) == digest_;
  }

  std::uint64_t digest() const { return digest_; }
  bool has_code() const { return narrow_ != nullptr || wide_ != nullptr; }

  /// Does a call in each lane, from `row` on. False if a guard failed or a result is not finite. Then nothing has been
  /// written.
  template <std::size_t lanes>
  bool run(const Inputs& inputs, std::size_t row, double* values, std::span<double> slopes) const {
    const Routine* const routine = lanes == Routine::narrow ? narrow_.get() : wide_.get();
    if (routine == nullptr) return false;
    const std::size_t width = slopes.size() / lanes, used = (lanes * (inputs.size() + 1 + width) + 3) / 4 * 4;
    const kernels::Scratch<double> memory(static_cast<std::int64_t>(used + routine->spill_bytes() / sizeof(double)));
    inputs.copy_to<lanes>(memory.data(), row);
    const kernels::NoFloatTraps masked;
    if (!routine->run(memory.data(), memory.data() + used)) return false;
    const double* const results = memory.data() + lanes * inputs.size();
    std::copy_n(results, lanes, values);
    for (std::size_t i = 0; i < width; ++i) {
      for (std::size_t lane = 0; lane < lanes; ++lane) slopes[lane * width + i] = results[(1 + i) * lanes + lane] + 0.0;
    }
    return true;
  }

  std::vector<std::uint64_t> signature;
  /// Of a Jacobian or Hessian, whose entries are the slopes. Null if they are too many for code.
  std::shared_ptr<const SparseMatrix> pattern;
  /// Whether the function's values follow a Jacobian's entries. They may double the code.
  bool gives_values;

 private:
  PoolVector<double> traced_at_;
  std::uint64_t digest_ = 0;
  std::unique_ptr<Routine> narrow_, wide_;
};

}  // namespace pullback::real::inner
