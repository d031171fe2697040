// The random bits of kernels/array/philox.hpp in integer ops, so that a device draws the numbers that the CPU would.
#pragma once

#include <array>

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {

/// All are u64, and broadcast together.
std::array<Value, 2> philox(Value key, Value draw, Value index);

/// The blocks 0 to `count` of a key's first draw. The key is an i64 scalar.
std::array<Value, 2> random_blocks(Value key, std::int64_t count);

/// An array whose elements come from each of these vectors in turn.
Value interleaved(const Values& parts, const Dims& dims);

/// Uniform on [0, 1).
Value unit(Value bits, Scalar scalar);

/// The upper half of the product of two u64.
Value multiply_high(Value a, Value b);

}  // namespace pullback::hlo
