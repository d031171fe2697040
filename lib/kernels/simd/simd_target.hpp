// Chooses, at run time, which build of the SIMD kernels runs.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <string_view>
#include <vector>

namespace pullback::kernels {

inline constexpr std::size_t target_count = 5;

/// One entry for each SIMD target, best first. A target that this build lacks has null.
template <class T>
using PerTarget = std::array<T*, target_count>;

/// The addresses of `HWY_NAMESPACE::name` in every target, as a `PerTarget`.
#define PULLBACK_PER_TARGET(name)                                                               \
  {                                                                                             \
    HWY_CHOOSE_AVX3(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_SSE4(name), HWY_CHOOSE_NEON(name), \
        HWY_CHOOSE_FALLBACK(name)                                                               \
  }

inline constinit std::atomic<std::size_t> chosen_target{target_count};

/// The targets that this build and this processor both have, best first.
std::vector<std::size_t> available_targets();

std::string_view target_name(std::size_t target);

std::size_t choose_target();

template <class T>
T& for_this_processor(const PerTarget<T>& table) {
  const std::size_t target = chosen_target.load(std::memory_order_relaxed);
  return *table[target < target_count ? target : choose_target()];
}

}  // namespace pullback::kernels
