#include <algorithm>
#include <cmath>
#include <numbers>
#include <pullback/schedules.hpp>

#include "core/option_checks.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

double along_cosine(double first, double last, double t, double length) {
  return t >= length ? last : last + (first - last) * (1 + std::cos(std::numbers::pi * t / length)) / 2;
}

}  // namespace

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
  check_not_negative("cosine_decay", "length", static_cast<double>(length));
  check_not_negative("cosine_decay", "last", last);
  return [=](std::int64_t t) { return along_cosine(1, last, static_cast<double>(t), static_cast<double>(length)); };
}

// Smith and Topin, 2018.
Schedule one_cycle(std::int64_t length, const OneCycleOptions& options) {
  check_not_negative("one_cycle", "length", static_cast<double>(length));
  check_share("one_cycle", "rise", options.rise);
  check_not_negative("one_cycle", "first", options.first);
  check_not_negative("one_cycle", "last", options.last);
  const double end = static_cast<double>(length - 1), peak = options.rise * (end + 1) - 1;
  return [=](std::int64_t step) {
    const auto t = static_cast<double>(step);
    return t <= peak ? along_cosine(options.first, 1, t, peak) : along_cosine(1, options.last, t - peak, end - peak);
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
