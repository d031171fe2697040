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
  // The processor is asked directly, since not every compiler's runtime has what `__builtin_cpu_supports` needs.
  const auto has_all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned basic = 0, extended = 0, unused = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid_count(7, 0, &unused, &extended, &unused, &unused);
  if (!has_all(basic, bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT)) return 0;

  // The system must also save the wide registers when it changes threads.
  constexpr unsigned registers_of_256_bits = 0x06, registers_of_512_bits = 0xE0;
  unsigned saved = 0;
  if (has_all(basic, bit_OSXSAVE)) asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  const bool has_avx2 = has_all(saved, registers_of_256_bits) && has_all(basic, bit_AVX | bit_FMA | bit_F16C) &&
                        has_all(extended, bit_AVX2 | bit_BMI | bit_BMI2);
  if (!has_avx2) return HWY_SSE4;
  const bool is_wide = has_all(saved, registers_of_512_bits) &&
                       has_all(extended, bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW);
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
