/// @file
/// Ways to change the rate as training goes on.
#pragma once

#include <cstdint>
#include <functional>

namespace pullback::optim {

/// The factor on the starting rate at time t = 0, 1, 2, ..., counted in epochs or in steps.
using Schedule = std::function<double(std::int64_t t)>;

/// gammaᵗ
Schedule exponential_decay(double gamma);

/// 1 / (1 + decay·t)
Schedule inverse_time_decay(double decay);

/// Multiplies by `gamma` once in every `period`.
Schedule step_decay(std::int64_t period, double gamma = 0.1);

/// Falls from 1 to `last` along half a cosine over `length`, and stays there.
Schedule cosine_decay(std::int64_t length, double last = 0);

/// Rises in a line from `first` to 1 over `length`. Then it follows `after` from that one's start, or stays at 1.
Schedule warm_up(std::int64_t length, double first = 1.0 / 3, Schedule after = {});

}  // namespace pullback::optim
