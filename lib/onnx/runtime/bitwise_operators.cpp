// Operators on the bits of integers, by arithmetic that wraps around.
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

/// The bits that both have. Each pair of hexadecimal digits is looked up in a table.
Tensor common_bits(const NodeInputs& x) {
  if (x[0].dtype() != i64 || x[1].dtype() != i64)
    reject("it needs integers, but got ", x[0].dtype(), " and ", x[1].dtype());
  constexpr std::uint64_t radix = 16;
  Integers table, powers;
  for (std::uint64_t pair = 0; pair < radix * radix; ++pair)
    table.push_back(static_cast<std::int64_t>(pair / radix & pair % radix));
  for (std::uint64_t place = 0; place < 2 * stored_type_of(x.type(0)).width; ++place)
    powers.push_back(std::int64_t{1} << (4 * place));
  const Tensor places = tensor(powers);
  const auto digits_of = [&](const Tensor& number) {
    return remainder(floor_divide(unsqueeze(number, -1), places), radix);
  };
  return sum(take(tensor(table), digits_of(x[0]) * radix + digits_of(x[1]), 0) * places, -1);
}

Results bitwise_and(const NodeInputs& x) { return common_bits(x); }
Results bitwise_or(const NodeInputs& x) { return x[0] + x[1] - common_bits(x); }
Results bitwise_xor(const NodeInputs& x) { return x[0] + x[1] - 2 * common_bits(x); }
Results bitwise_not(const NodeInputs& x) { return -1 - x[0]; }

/// It is for unsigned integers, so that shifting by all their bits or more leaves 0.
Kernel bind_bit_shift(NodeSettings& a) {
  if (!a.attributes.contains("direction")) reject("the attribute direction is missing");
  return [goes_right = a.choice<bool>("direction", {"LEFT", "RIGHT"})](const NodeInputs& x) {
    if (stored_type_of(x.type(0)).kind != 'u') reject("integers with a sign are not supported");
    Integers powers;
    for (unsigned place = 0; place < 64; ++place)
      powers.push_back(static_cast<std::int64_t>(std::uint64_t{1} << place));
    const std::int64_t most = goes_right ? 62 : 63;
    const Tensor factor = take(tensor(powers), minimum(x[1], most), 0);
    return where(x[1] > most, 0, goes_right ? floor_divide(x[0], factor) : x[0] * factor);
  };
}

}  // namespace

Operators bitwise_operators() {
  return {
      {"BitwiseAnd", 2, 2, plain<bitwise_and>}, {"BitwiseOr", 2, 2, plain<bitwise_or>},
      {"BitwiseXor", 2, 2, plain<bitwise_xor>}, {"BitwiseNot", 1, 1, plain<bitwise_not>},
      {"BitShift", 2, 2, bind_bit_shift},
  };
}

}  // namespace pullback::detail::importing
