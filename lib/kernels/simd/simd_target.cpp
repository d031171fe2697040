#include "kernels/simd/simd_target.hpp"

#include <hwy/targets.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstdint>
#include <pullback/runtime.hpp>

namespace pullback::kernels {
namespace {

struct Target {
  std::int64_t highway_bit;
  std::string_view name;
};

// In the order of PULLBACK_PER_TARGET.
constexpr std::array<Target, target_count> targets{
    {{HWY_AVX3, "AVX-512"}, {HWY_AVX2, "AVX2"}, {HWY_SSE4, "SSE4"}, {HWY_NEON, "NEON"}, {0, "scalar"}}};

/// Each target needs every extension that Highway compiles it with. Highway's own test also asks for AES, which no
/// kernel uses and some virtual machines hide.
std::int64_t processor_targets() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_sse4 = __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.1") &&
                        __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  if (!has_sse4) return 0;
  // Clang 16 has no name for F16C.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool has_avx2 = __builtin_cpu_supports("avx") && __builtin_cpu_supports("avx2") &&
                        __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                        __builtin_cpu_supports("bmi2") && has_f16c;
  if (!has_avx2) return HWY_SSE4;
  const bool is_wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return HWY_SSE4 | HWY_AVX2 | (is_wide ? HWY_AVX3 : 0);
#else
  return HWY_NEON;
#endif
}

}  // namespace

std::vector<std::size_t> available_targets() {
  const std::int64_t usable = processor_targets() & HWY_TARGETS;
  std::vector<std::size_t> available;
  for (std::size_t target = 0; target < target_count; ++target) {
    if ((usable & targets[target].highway_bit) == targets[target].highway_bit) available.push_back(target);
  }
  return available;
}

std::string_view target_name(std::size_t target) { return targets.at(target).name; }

std::size_t choose_target() {
  if (chosen_target.load() == target_count) chosen_target.store(available_targets().front());
  return chosen_target.load();
}

}  // namespace pullback::kernels

std::string_view pullback::simd_target() { return kernels::target_name(kernels::choose_target()); }
