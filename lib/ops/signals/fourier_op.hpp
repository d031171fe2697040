// The one op under every Fourier transform.
#pragma once

#include <pullback/signals.hpp>

namespace pullback::detail {

enum class FourierScale : std::uint32_t { none, by_root, by_points };

struct FourierSettings {
  std::int64_t points;
  std::int32_t sign;  ///< Of the exponent.
  FourierScale scale;
};

/// The first `kept` of Σⱼ x[j] exp(sign · 2πi jk / points), along the middle axis of parts [outer, length, inner] that
/// have one dtype. An undefined `im` stands for zeros, and with `gives_real` the result has none.
Complex fourier_sums(const Complex& x, const FourierSettings& settings, std::int64_t kept, bool gives_real);

}  // namespace pullback::detail
