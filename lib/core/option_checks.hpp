// Checks on the numbers that configure ops, layers, optimizers and training.
#pragma once

#include <cmath>
#include <string_view>

#include "core/failure.hpp"

namespace pullback::detail {

inline void check_not_negative(std::string_view caller, std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) fail(caller, name, " must be finite and not negative, but is ", value);
}

inline void check_below_one(std::string_view caller, std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) fail(caller, name, " must be in [0, 1), but is ", value);
}

inline void check_share(std::string_view caller, std::string_view name, double value) {
  if (!(value >= 0 && value <= 1)) fail(caller, name, " must be in [0, 1], but is ", value);
}

inline void check_positive(std::string_view caller, std::string_view name, std::int64_t value) {
  if (value <= 0) fail(caller, name, " must be positive, but is ", value);
}

}  // namespace pullback::detail
