// The Fourier transform, on the two parts of complex numbers.
#pragma once

#include <array>

#include "stablehlo/function.hpp"

namespace pullback::hlo {

/// Σⱼ z[j] exp(∓2πi jk / n) along the last axis, with the plus sign if `is_conjugate`. Gives its two parts.
std::array<Value, 2> fourier_sums(Value re, Value im, bool is_conjugate);

}  // namespace pullback::hlo
