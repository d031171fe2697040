// The number in which long products are made.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace pullback::detail {

/// A double with an exponent of its own, so that no partial product overflows or underflows.
class Scaled {
 public:
  Scaled() = default;
  explicit Scaled(double value) : value_(value) { rescale(); }

  Scaled operator*(Scaled other) const {
    other.value_ *= value_;
    other.exponent_ += exponent_;
    other.rescale();
    return other;
  }

  double value() const {
    return exponent_ == 0 ? value_
                          : std::ldexp(value_, static_cast<int>(std::clamp<std::int64_t>(exponent_, -4096, 4096)));
  }

 private:
  void rescale() {
    if ((std::abs(value_) > 0x1p-400 && std::abs(value_) < 0x1p400) || !std::isfinite(value_)) return;
    int exponent = 0;
    value_ = std::frexp(value_, &exponent);
    exponent_ += exponent;
  }

  double value_ = 1;
  std::int64_t exponent_ = 0;
};

}  // namespace pullback::detail
