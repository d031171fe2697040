/// @file
/// @ingroup topic_optimizers
/// Ways to change the rate as training goes on.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace pullback::optim {

/// The factor on the starting rate at time t = 0, 1, 2, ..., counted in epochs or in steps.
using Schedule = std::function<double(std::int64_t t)>;

/// The factor gammaᵗ at time t.
Schedule exponential_decay(double gamma);

/// The factor 1 / (1 + decay·t) at time t.
Schedule inverse_time_decay(double decay);

/// Multiplies by `gamma` once in every `period`.
Schedule step_decay(std::int64_t period, double gamma = 0.1);

/// Falls from 1 to `last` along half a cosine over `length`, and stays there. `last` is a factor, not a rate.
/// The length may be 0, as when a warm-up takes the whole run. The factor is then `last` from the start.
Schedule cosine_decay(std::int64_t length, double last = 0);

/// Rises in a line from `first` to 1 over `length`. Then it follows `after` from that one's start, or stays at 1.
Schedule warm_up(std::int64_t length, double first = 1.0 / 3, Schedule after = {});

/// Options of `one_cycle`. The factors are on the peak rate, which is the optimizer's.
struct OneCycleOptions {
  double rise = 0.3;    ///< The share of the length before the peak.
  double first = 0.04;  ///< The factor at the start.
  double last = 4e-6;   ///< The factor at the end.
};

/// Rises to 1 and then falls, each along half a cosine, to reach `last` at time `length` − 1. Momentum is left alone.
Schedule one_cycle(std::int64_t length, const OneCycleOptions& options = {});

/// Options of `Plateau`.
struct PlateauOptions {
  double factor = 0.1;         ///< What a cut multiplies the rate by, in [0, 1).
  std::int64_t patience = 10;  ///< How many losses in a row may fail to improve.
  double threshold = 1e-4;     ///< The share of the best loss by which another must beat it.
  std::int64_t cooldown = 0;   ///< Losses that are not counted after a cut.
  double min_lr = 0;           ///< No cut takes the rate below this.
  double eps = 1e-8;           ///< A cut that would change the rate by no more than this is not made.
};

/// Cuts the rate when the loss stops improving: `optimizer.set_lr(plateau.next_lr(loss, optimizer.lr()))`.
class Plateau {
 public:
  /// Starts with no best loss. Throws if an option is negative, or `factor` or `threshold` is not below 1.
  explicit Plateau(const PlateauOptions& options = {});
  /// Notes one more loss, and returns the rate to go on with. That is `lr`, or a cut one once more than `patience`
  /// losses in a row have failed to improve.
  double next_lr(double loss, double lr);

 private:
  PlateauOptions options_;
  std::optional<double> best_;
  std::int64_t failures_ = 0;
  std::int64_t cooling_ = 0;
};

}  // namespace pullback::optim
