// Philox-2×64-10 (Salmon, Moraes, Dror and Shaw, 2011).
#include "stablehlo/philox.hpp"

#include <cmath>

namespace pullback::hlo {

Value multiply_high(Value a, Value b) {
  constexpr double lower_half = 0xFFFFFFFF;
  const Value a_low = a & lower_half;
  const Value b_low = b & lower_half;
  const Value a_high = a >> 32;
  const Value b_high = b >> 32;
  const Value first = a_high * b_low + (a_low * b_low >> 32);
  const Value second = a_low * b_high + (first & lower_half);
  return a_high * b_high + (first >> 32) + (second >> 32);
}

std::array<Value, 2> philox(Value key, Value draw, Value index) {
  const Value multiplier = from_bits(*key.function, Scalar::u64, 0xD2B74407B1CE6E93);
  const Value key_step = from_bits(*key.function, Scalar::u64, 0x9E3779B97F4A7C15);
  std::array<Value, 2> words{draw, index};
  for (int round = 0; round < 10; ++round) {
    words = {multiply_high(words[0], multiplier) ^ key ^ words[1], words[0] * multiplier};
    key = key + key_step;
  }
  return words;
}

std::array<Value, 2> random_blocks(Value key, std::int64_t count) {
  Function& function = *key.function;
  return philox(bitcast(key, Scalar::u64), number(function, Scalar::u64, 0), iota(function, {Scalar::u64, {count}}, 0));
}

Value interleaved(const Values& parts, const Dims& dims) {
  const std::int64_t blocks = parts[0].extent(0);
  Values columns;
  for (const Value part : parts) columns.push_back(reshape(part, {blocks, 1}));
  const Value in_order = reshape(concat(columns, 1), {blocks * std::ssize(parts)});
  return reshape(slice(in_order, 0, 0, size_of(dims)), dims);
}

Value unit(Value bits, Scalar scalar) {
  const int digits = scalar == Scalar::f64 ? 53 : 24;
  return convert(bits >> (64 - digits), scalar) * std::ldexp(1.0, -digits);
}

}  // namespace pullback::hlo
