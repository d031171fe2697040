// Operators on the bits of integers, by arithmetic that wraps around.
#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

template <std::size_t size, class Entry>
constexpr std::array<std::int64_t, size> tabulated(Entry entry) {
  std::array<std::int64_t, size> table{};
  for (std::size_t i = 0; i < size; ++i) table[i] = static_cast<std::int64_t>(entry(i));
  return table;
}

constexpr std::uint64_t digit_values = 16;  // Of a hexadecimal digit.
constexpr auto powers_of_two = tabulated<64>([](std::size_t place) { return std::uint64_t{1} << place; });
constexpr auto powers_of_sixteen = tabulated<16>([](std::size_t place) { return powers_of_two[4 * place]; });
constexpr auto common_bits_of_digits =
    tabulated<digit_values * digit_values>([](std::size_t pair) { return pair / digit_values & pair % digit_values; });

/// The bits that both have. Each pair of hexadecimal digits is looked up in a table.
Tensor common_bits(const NodeInputs& x) {
  if (x[0].dtype() != i64 || x[1].dtype() != i64)
    reject("it needs integers, but got ", x[0].dtype(), " and ", x[1].dtype());
  const Tensor places = tensor(std::span(powers_of_sixteen).first(2 * stored_type_of(x.type(0)).width));
  const auto digits_of = [&](const Tensor& number) {
    return remainder(floor_divide(unsqueeze(number, -1), places), digit_values);
  };
  return sum(
      take(tensor(std::span(common_bits_of_digits)), digits_of(x[0]) * digit_values + digits_of(x[1]), 0) * places, -1);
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
    const std::int64_t most = goes_right ? 62 : 63;
    const Tensor factor = take(tensor(std::span(powers_of_two)), minimum(x[1], most), 0);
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
