// A case for each reason that `jit` gives for calling a function instead of replaying it.
#pragma once

#include "support/expectations.hpp"

namespace pullback::test {

struct JitFallback {
  std::string quoted;  ///< The words by which docs/compile.md lists the reason.
  /// Jits a function and calls it. Returns what the jitted function then prints.
  std::function<std::string(const JitOptions&)> report;
};

std::vector<JitFallback> jit_fallbacks();

/// An optimizer of a user's own.
class PlainDescent : public optim::Optimizer {
 public:
  explicit PlainDescent(const Parameters& parameters) : Optimizer(parameters, 0.1) {}

 private:
  void update(optim::Slot& slot, const Tensor& gradient) override {
    slot.parameter.assign(slot.parameter - slot.lr * gradient);
  }
};

}  // namespace pullback::test
