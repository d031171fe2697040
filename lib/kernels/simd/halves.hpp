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

/// Keeps 13 significant bits, and sets the last of them if any were dropped. That is two more than a half has, so to
/// round the result again is the same as to round once. A float holds it exactly, wherever a half is not 0.
inline float rounded_to_odd(double value) {
  constexpr std::uint64_t dropped = (std::uint64_t{1} << 40) - 1;
  const auto all = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t carried = (all & dropped) + dropped;
  return static_cast<float>(std::bit_cast<double>((all | carried) & ~dropped));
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
