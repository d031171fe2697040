// What the epochs so far decide: whether to stop, the rate, and which was best. It follows from the history alone, so
// a resumed run rebuilds it.
#pragma once

#include <cmath>

#include "pullback/fit.hpp"

namespace pullback::detail {

class Verdicts {
 public:
  Verdicts(const FitOptions& options, double starting_lr)
      : lr(starting_lr), options_(options), plateau_(options.plateau.value_or(optim::PlateauOptions{})) {}

  void add(const Epoch& epoch) {
    const double loss = epoch.validation_loss.value_or(epoch.loss);
    if (loss < mark_ - options_.tolerance) {
      mark_ = loss;
      mark_epoch_ = epoch.number;
    }
    has_stalled = options_.tolerance > 0 && epoch.number - mark_epoch_ >= options_.patience;
    if (options_.plateau) lr = plateau_.next_lr(loss, lr);
    if (epoch.validation_loss && loss < lowest_) {
      lowest_ = loss;
      best_epoch = epoch.number;
    }
  }

  bool has_stalled = false;
  double lr;  ///< Before the schedule's factor.
  std::int64_t best_epoch = 0;

 private:
  const FitOptions& options_;
  optim::Plateau plateau_;
  double mark_ = HUGE_VAL;  ///< The last loss that gained the tolerance.
  std::int64_t mark_epoch_ = 0;
  double lowest_ = HUGE_VAL;
};

}  // namespace pullback::detail
