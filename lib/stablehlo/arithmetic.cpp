#include "stablehlo/arithmetic.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {
namespace {

/// Both as values of one shape.
Values paired(Term a, Term b) {
  if (!a.value.defined()) return {filled_like(b.value, a.number), b.value};
  if (!b.value.defined()) return {a.value, filled_like(a.value, b.number)};
  const Dims dims = common_dims(a.value.dims(), b.value.dims());
  return {broadcast(a.value, dims), broadcast(b.value, dims)};
}

Value compare(const std::string& direction, Term a, Term b) {
  const Values operands = paired(a, b);
  return apply("compare", operands, {Scalar::boolean, operands[0].dims()},
               "comparison_direction = #stablehlo<comparison_direction " + direction + ">");
}

Value dense(Function& function, const Type& type, const std::string& elements) {
  return function.add("constant", {}, {type}, "value = dense<" + elements + "> : " + type.text()).front();
}

std::size_t bytes_in(Scalar scalar) {
  switch (bits_of(scalar)) {
    case Scalar::u8:
      return 1;
    case Scalar::u16:
      return 2;
    case Scalar::u32:
      return 4;
    default:
      return 8;
  }
}

}  // namespace

Value constant(Function& function, const Type& type, std::span<const std::byte> bytes) {
  if (bytes.empty()) return zeros(function, type);
  // MLIR's versions differ in how they pack booleans.
  if (type.scalar == Scalar::boolean) return not_equal(constant(function, {Scalar::u8, type.dims}, bytes), 0);
  std::string digits = "\"0x";
  for (const std::byte byte : bytes) {
    digits += "0123456789ABCDEF"[std::to_integer<unsigned>(byte >> 4)];
    digits += "0123456789ABCDEF"[std::to_integer<unsigned>(byte) % 16];
  }
  return dense(function, type, digits + '"');
}

Value from_bits(Function& function, Scalar scalar, std::uint64_t bits) {
  if (scalar == Scalar::boolean) return dense(function, {scalar, {}}, bits != 0 ? "true" : "false");
  return constant(function, {scalar, {}}, std::as_bytes(std::span(&bits, 1)).first(bytes_in(scalar)));
}

Value number(Function& function, Scalar scalar, double value) {
  if (scalar == Scalar::f64) return from_bits(function, scalar, std::bit_cast<std::uint64_t>(value));
  if (scalar == Scalar::f32)
    return from_bits(function, scalar, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  return from_bits(function, scalar, static_cast<std::uint64_t>(static_cast<std::int64_t>(value)));
}

Value zeros(Function& function, const Type& type) { return broadcast(from_bits(function, type.scalar, 0), type.dims); }

Value filled_like(Value like, double value) {
  const Value element = number(*like.function, like.scalar(), value);
  const bool is_minus = is_real(like.scalar()) && value == 0 && std::signbit(value);
  return broadcast(is_minus ? hidden(element) : element, like.dims());
}

Value hidden(Value x) { return map("optimization_barrier", x); }

Value opaque(Value x) { return select(hidden(from_bits(*x.function, Scalar::boolean, 1)), x, 0); }

Value map(std::string_view name, Value x) { return apply(name, {x}, x.type()); }

Value map(std::string_view name, Term a, Term b) {
  const Values operands = paired(a, b);
  return apply(name, operands, operands[0].type());
}

Value operator+(Term a, Term b) { return map("add", a, b); }
Value operator-(Term a, Term b) { return map("subtract", a, b); }
Value operator*(Term a, Term b) { return map("multiply", a, b); }
Value operator/(Term a, Term b) { return map("divide", a, b); }
Value operator-(Value x) { return map("negate", x); }

Value operator&(Term a, Term b) { return map("and", a, b); }
Value operator|(Term a, Term b) { return map("or", a, b); }
Value operator^(Term a, Term b) { return map("xor", a, b); }
Value operator<<(Term bits, Term places) { return map("shift_left", bits, places); }
Value operator>>(Term bits, Term places) { return map("shift_right_logical", bits, places); }
Value operator!(Value x) { return map("not", x); }

Value equal(Term a, Term b) { return compare("EQ", a, b); }
Value not_equal(Term a, Term b) { return compare("NE", a, b); }
Value operator<(Term a, Term b) { return compare("LT", a, b); }
Value operator<=(Term a, Term b) { return compare("LE", a, b); }
Value operator>(Term a, Term b) { return compare("GT", a, b); }
Value operator>=(Term a, Term b) { return compare("GE", a, b); }
Value is_nan(Value x) { return not_equal(x, x); }
Value is_finite(Value x) { return apply("is_finite", {x}, {Scalar::boolean, x.dims()}); }

Value select(Value condition, Term a, Term b) {
  const Values choices = paired(a, b);
  const Dims dims = common_dims(condition.dims(), choices[0].dims());
  return apply("select", {broadcast(condition, dims), broadcast(choices[0], dims), broadcast(choices[1], dims)},
               {choices[0].scalar(), dims});
}

Value abs(Value x) { return map("abs", x); }
Value exp(Value x) { return map("exponential", x); }
Value log(Value x) { return map("log", x); }
Value sqrt(Value x) { return map("sqrt", x); }

Value hypot(Value a, Value b) {
  const Value large = map("maximum", abs(a), abs(b));
  const Value ratio = select(equal(large, 0), 0, map("minimum", abs(a), abs(b)) / large);
  return select(equal(abs(a), HUGE_VAL) | equal(abs(b), HUGE_VAL), HUGE_VAL, large * sqrt(1 + ratio * ratio));
}

Value copysign(Term a, Value b) {
  const Value size = abs(paired(a, b)[0]);
  const Value is_negative = bitcast(b, b.scalar() == Scalar::f64 ? Scalar::i64 : Scalar::i32) < 0;
  return select(is_negative, -size, size);
}

Value convert(Value x, Scalar scalar) { return x.scalar() == scalar ? x : apply("convert", {x}, {scalar, x.dims()}); }

Value round_to(Value x, Scalar scalar) { return bitcast(opaque(bitcast(convert(x, scalar), bits_of(scalar))), scalar); }

Value widest(Value x) { return is_real(x.scalar()) ? convert(x, Scalar::f64) : x; }

Value bitcast(Value x, Scalar scalar) {
  return x.scalar() == scalar ? x : apply("bitcast_convert", {x}, {scalar, x.dims()});
}

Value plain_zeros(Value x) { return select(equal(x, 0), 0, x); }

Value is_minus_zero(Value x) {
  const Scalar bits = bits_of(x.scalar());
  return equal(bitcast(x, bits), from_bits(*x.function, bits, std::uint64_t{1} << (8 * bytes_in(bits) - 1)));
}

}  // namespace pullback::hlo
