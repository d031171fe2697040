// Random bits as a function of a key and a position.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>

namespace pullback::kernels {

using RandomBits = std::array<std::uint64_t, 2>;

/// Philox-2×64-10 (Salmon, Moraes, Dror and Shaw, 2011).
inline RandomBits philox(std::uint64_t key, std::uint64_t draw, std::uint64_t index) {
  constexpr std::uint64_t multiplier = 0xD2B74407B1CE6E93, key_step = 0x9E3779B97F4A7C15;
  RandomBits words{draw, index};
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const __uint128_t product = __uint128_t{words[0]} * multiplier;
    words = {static_cast<std::uint64_t>(product >> 64U) ^ key ^ words[1], static_cast<std::uint64_t>(product)};
    key += key_step;
  }
  return words;
}

/// Uniform on [0, 1), with as many bits as T holds, so that rounding never gives 1.
template <class T>
T unit(std::uint64_t bits) {
  constexpr int digits = std::numeric_limits<T>::digits;
  return static_cast<T>(static_cast<std::int64_t>(bits >> (64 - digits))) / static_cast<T>(std::uint64_t{1} << digits);
}

/// Which elements a dropout keeps. Each block of bits decides four.
struct DropoutMask {
  /// Calls `visit(i, is_kept)` for each element in [begin, end).
  template <class Visit>
  void for_each(std::int64_t begin, std::int64_t end, Visit visit) const {
    const auto threshold = static_cast<std::uint64_t>(p * 0x1p32);
    for (std::int64_t i = begin; i < end;) {
      const auto bits = std::bit_cast<std::array<std::uint32_t, 4>>(philox(key, 0, static_cast<std::uint64_t>(i / 4)));
      do {
        visit(i, bits.data()[i % 4] >= threshold);
      } while (++i < end && i % 4 != 0);
    }
  }

  /// What the kept elements are multiplied by.
  double gain() const { return 1 / (1 - p); }

  double p = 0;
  std::uint64_t key = 0;
};

}  // namespace pullback::kernels
