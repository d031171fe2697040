#include "onnx/runtime/element_type.hpp"

#include <pullback/ops/pointwise.hpp>

#include "core/layout.hpp"
#include "core/op.hpp"

namespace pullback::detail {

namespace {

struct TypeRow {
  std::string_view name;
  StoredType stored{};
};

/// By number. One with no stored type has no dtype.
constexpr std::array<TypeRow, 24> type_rows{{{"UNDEFINED"},
                                             {"FLOAT", {'f', 4}},
                                             {"UINT8", {'u', 1}},
                                             {"INT8", {'i', 1}},
                                             {"UINT16", {'u', 2}},
                                             {"INT16", {'i', 2}},
                                             {"INT32", {'i', 4}},
                                             {"INT64", {'i', 8}},
                                             {"STRING"},
                                             {"BOOL", {'b', 1}},
                                             {"FLOAT16", {'f', 2}},
                                             {"DOUBLE", {'f', 8}},
                                             {"UINT32", {'u', 4}},
                                             {"UINT64", {'u', 8}},
                                             {"COMPLEX64"},
                                             {"COMPLEX128"},
                                             {"BFLOAT16", {'B', 2}},
                                             {"FLOAT8E4M3FN"},
                                             {"FLOAT8E4M3FNUZ"},
                                             {"FLOAT8E5M2"},
                                             {"FLOAT8E5M2FNUZ"},
                                             {"UINT4"},
                                             {"INT4"},
                                             {"FLOAT4E2M1"}}};

void check_bounds(const Node& x, const Attributes& attributes) {
  const auto [least, most] = attributes.as<Bounds>();
  const RowMajor values(x);
  for (const std::int64_t value : std::span(values.elements<std::int64_t>(), static_cast<std::size_t>(x.size))) {
    if (value < least || value > most)
      reject("the integer ", value, " is outside the supported range, from ", least, " to ", most);
  }
}

hlo::Value are_in_bounds(const LoweredOp& op) {
  const auto bound = [&](std::int64_t value) {
    return hlo::from_bits(op.function(), hlo::Scalar::i64, static_cast<std::uint64_t>(value));
  };
  const auto bounds = op.node.attributes.as<Bounds>();
  return (op.x[0] >= bound(bounds.least)) & (op.x[0] <= bound(bounds.most));
}

/// ONNX leaves the cast of a NaN, or of a float that is out of range, undefined. It is no error, since models cast
/// such values on the side of a Where that is not taken. They give what x86 gives: the least integer of the width in
/// which it converts.
Tensor truncated(const Tensor& x, ElementType type) {
  const bool is_wide = type == ElementType::int64 || type == ElementType::uint32 || type == ElementType::uint64;
  const double limit = is_wide ? 0x1p63 : 0x1p31;
  const Tensor values = x.detach();
  // No i64 holds the upper half of uint64, so a value there goes on to be refused.
  if (type == ElementType::uint64) return where((values > 0) & (values < 2 * limit), values, 0).to(i64);
  return where(abs(values) < limit, values, -limit).to(i64);
}

}  // namespace

ElementType element_type_numbered(std::int64_t number) {
  if (number < 0 || number >= std::ssize(type_rows)) reject("the element type number ", number, " is not supported");
  const TypeRow& row = type_rows[static_cast<std::size_t>(number)];
  if (!row.stored.is_known()) reject("the element type ", row.name, " is not supported");
  return static_cast<ElementType>(number);
}

ElementType element_type_of(DType dtype) {
  const StoredType wanted = stored_type_of(dtype);
  const auto* const row = std::ranges::find_if(type_rows, [&](const TypeRow& each) {
    return each.stored.kind == wanted.kind && each.stored.width == wanted.width;
  });
  return static_cast<ElementType>(row - type_rows.data());
}

StoredType stored_type_of(ElementType type) { return type_rows[static_cast<std::size_t>(type)].stored; }

Bounds bounds_of(ElementType type) {
  const auto [kind, width] = stored_type_of(type);
  if (width == 8) return {kind == 'u' ? 0 : INT64_MIN, INT64_MAX};
  const std::int64_t count = std::int64_t{1} << (8 * width);
  return kind == 'u' ? Bounds{0, count - 1} : Bounds{-count / 2, count / 2 - 1};
}

void check_fits(const Tensor& x, ElementType type) {
  if (x.dtype() == i64 && type != ElementType::int64)
    check_elements<check_bounds, are_in_bounds>(node_of(x), Attributes::of(bounds_of(type)));
}

Tensor cast_to(const Tensor& x, ElementType type) {
  const DType dtype = held_as(type);
  if (dtype != i64) return x.to(dtype);
  Tensor held = is_float(x.dtype()) ? truncated(x, type) : x.to(i64);
  if (stored_type_of(type).width == 8) {
    check_fits(held, type);
    return held;
  }
  const auto [least, most] = bounds_of(type);
  return remainder(held - least, most - least + 1) + least;
}

Tensor as_result(const Tensor& x, ElementType type) {
  const DType dtype = held_as(type);
  if (!is_float(x.dtype()) || dtype != i64) {
    return is_float(x.dtype()) && is_float(dtype) ? x : cast_to(x, type);
  }
  // Integers that went through f64 are exact only so far.
  constexpr std::int64_t exact = (std::int64_t{1} << 53) - 1;
  const Tensor whole = x.to(i64);
  check_elements<check_bounds, are_in_bounds>(node_of(whole), Attributes::of(Bounds{-exact, exact}));
  return cast_to(whole, type);
}

}  // namespace pullback::detail
