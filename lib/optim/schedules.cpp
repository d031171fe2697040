#include <algorithm>
#include <cmath>
#include <numbers>
#include <pullback/schedules.hpp>

#include "core/settings.hpp"

namespace pullback::optim {

using namespace detail;

Schedule exponential_decay(double gamma) {
  check_not_negative("exponential_decay", "gamma", gamma);
  return [=](std::int64_t t) { return std::pow(gamma, static_cast<double>(t)); };
}

Schedule inverse_time_decay(double decay) {
  check_not_negative("inverse_time_decay", "decay", decay);
  return [=](std::int64_t t) { return 1 / (1 + decay * static_cast<double>(t)); };
}

Schedule step_decay(std::int64_t period, double gamma) {
  check_positive("step_decay", "period", period);
  check_not_negative("step_decay", "gamma", gamma);
  return [=, decay = exponential_decay(gamma)](std::int64_t t) { return decay(t / period); };
}

// Loshchilov and Hutter, 2017.
Schedule cosine_decay(std::int64_t length, double last) {
  check_positive("cosine_decay", "length", length);
  check_not_negative("cosine_decay", "last", last);
  return [=](std::int64_t t) {
    const double angle = std::numbers::pi * static_cast<double>(std::min(t, length)) / static_cast<double>(length);
    return last + (1 - last) * (1 + std::cos(angle)) / 2;
  };
}

Schedule warm_up(std::int64_t length, double first, Schedule after) {
  check_not_negative("warm_up", "length", static_cast<double>(length));
  check_not_negative("warm_up", "first", first);
  return [=, after = std::move(after)](std::int64_t t) {
    if (t < length) return std::lerp(first, 1.0, static_cast<double>(t) / static_cast<double>(length));
    return after ? after(t - length) : 1.0;
  };
}

Plateau::Plateau(const PlateauOptions& options) : options_(options) {
  check_below_one("Plateau", "factor", options.factor);
  check_not_negative("Plateau", "patience", static_cast<double>(options.patience));
  check_below_one("Plateau", "threshold", options.threshold);
  check_not_negative("Plateau", "cooldown", static_cast<double>(options.cooldown));
  check_not_negative("Plateau", "min_lr", options.min_lr);
  check_not_negative("Plateau", "eps", options.eps);
}

double Plateau::next_lr(double loss, double lr) {
  const bool improves = best_ ? loss < *best_ - options_.threshold * std::abs(*best_) : std::isfinite(loss);
  if (improves) best_ = loss;
  failures_ = improves || cooling_ > 0 ? 0 : failures_ + 1;
  if (cooling_ > 0) --cooling_;
  if (failures_ <= options_.patience) return lr;
  failures_ = 0;
  cooling_ = options_.cooldown;
  const double cut = std::max(lr * options_.factor, options_.min_lr);
  return lr - cut > options_.eps ? cut : lr;
}

}  // namespace pullback::optim
