// The two floats of 16 bits. Nothing branches, so that a compiler can vectorise loops of them.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>

namespace pullback::kernels {

/// A conditional expression would keep a branch around the arithmetic on floats that feeds it.
inline std::uint32_t either(bool condition, std::uint32_t if_true, std::uint32_t if_false) {
  return if_false ^ ((if_true ^ if_false) & (0U - static_cast<std::uint32_t>(condition)));
}

/// Rounds towards the float with an odd last bit, so that rounding that again is the same as rounding once.
inline float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  // In integers, which raise no exception. The sign of a difference of magnitudes says which way it was rounded.
  const auto magnitude = [](double x) { return std::bit_cast<std::uint64_t>(std::abs(x)); };
  const std::uint64_t excess = magnitude(nearest) - magnitude(value);
  const auto is_above = static_cast<std::uint32_t>((0 - excess) >> 63),
             is_below = static_cast<std::uint32_t>(excess >> 63);
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - is_above) | is_above | is_below);
}

/// The upper half of a float.
struct BrainFloat {
  BrainFloat() = default;
  explicit BrainFloat(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (all & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<std::uint16_t>((is_nan ? all | 0x400000U : all + 0x7FFFU + (all >> 16 & 1U)) >> 16);
  }
  explicit BrainFloat(double value) : BrainFloat(rounded_to_odd(value)) {}
  operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

/// IEEE 754's binary16. Read as a float's, its exponent is 112 too small.
struct Half {
  Half() = default;
  explicit Half(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7FFFFFFFU;
    const std::uint32_t normal = (size - (112U << 23) + 0xFFFU + (size >> 13 & 1U)) >> 13;
    // The last bit of 0.5 is the least subnormal half.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7FFU;
    const std::uint32_t large = size > 0x7F800000U ? 0x7E00U : 0x7C00U;
    bits = static_cast<std::uint16_t>(either(size >= 143U << 23, large, either(size < 113U << 23, subnormal, normal)) |
                                      (all >> 16 & 0x8000U));
  }
  explicit Half(double value) : Half(rounded_to_odd(value)) {}
  operator float() const {
    const std::uint32_t size = (bits & 0x7FFFU) << 13;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(bits & 0x3FF) * 0x1p-24F);
    const std::uint32_t wide =
        either(size >= 0x1FU << 23, size | 0xFFU << 23, either(size < 1U << 23, subnormal, size + (112U << 23)));
    return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
  }

  std::uint16_t bits;
};

template <class T>
concept HalfWidth = std::same_as<T, BrainFloat> || std::same_as<T, Half>;

}  // namespace pullback::kernels
