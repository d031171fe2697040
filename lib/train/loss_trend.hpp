// What the epochs' losses, or a monitored metric, decide: whether to stop, whether to cut the rate, and which epoch was
// best. It follows from the history alone, so a resumed run rebuilds it.
#pragma once

#include <cmath>

#include "pullback/fit.hpp"

namespace pullback::detail {

class LossTrend {
 public:
  explicit LossTrend(const FitOptions& options)
      : options_(options), plateau_(options.plateau.value_or(optim::PlateauOptions{})) {}

  /// Returns the rate that follows `lr`.
  double add(const Epoch& epoch, double lr) {
    const double loss = loss_of(epoch);
    if (loss < mark_ - options_.tolerance) {
      mark_ = loss;
      mark_epoch_ = epoch.number;
    }
    has_stalled =
        (options_.tolerance > 0 || options_.patience) && epoch.number - mark_epoch_ >= options_.patience.value_or(5);
    if (epoch.validation_loss && loss < lowest_) {
      lowest_ = loss;
      best_epoch = epoch.number;
    }
    return options_.plateau ? plateau_.next_lr(loss, lr) : lr;
  }

  bool has_stalled = false;
  std::int64_t best_epoch = 0;

 private:
  /// Lower is better. A metric that is NaN is as bad as can be.
  double loss_of(const Epoch& epoch) const {
    if (!options_.monitor) return epoch.validation_loss.value_or(epoch.loss);
    const auto& metrics = epoch.validation_loss ? epoch.validation_metrics : epoch.metrics;
    const auto found = metrics.find(options_.monitor->metric);
    if (found == metrics.end() || std::isnan(found->second)) return HUGE_VAL;
    return options_.monitor->wants_highest ? -found->second : found->second;
  }

  const FitOptions& options_;
  optim::Plateau plateau_;
  double mark_ = HUGE_VAL;  ///< The last loss that gained the tolerance.
  std::int64_t mark_epoch_ = 0;
  double lowest_ = HUGE_VAL;
};

}  // namespace pullback::detail
