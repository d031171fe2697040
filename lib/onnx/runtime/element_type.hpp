// ONNX's types of element. Each integer type is held as i64, and kept within its own range.
#pragma once

#include "io/decode.hpp"

namespace pullback::detail {

/// With ONNX's own numbers.
enum class ElementType : std::int32_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
};

/// An error with no context yet. Whoever catches it adds the file and the node.
template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw Error(sentence(parts...));
}

/// Throws, with the type's name, for one that no dtype can hold.
ElementType element_type_numbered(std::int64_t number);
ElementType element_type_of(DType dtype);

StoredType stored_type_of(ElementType type);
inline DType held_as(ElementType type) { return stored_type_of(type).dtype(true); }

struct Bounds {
  std::int64_t least, most;
};

/// The range of an integer type, as far as i64 holds it.
Bounds bounds_of(ElementType type);

/// Throws if an i64 element lies outside the range of `type`.
void check_fits(const Tensor& x, ElementType type);

/// As ONNX's Cast: floats are truncated, and integers wrap around. A NaN or an infinity is no error.
Tensor cast_to(const Tensor& x, ElementType type);

/// Whether a result of this dtype needs no `as_result`, as nearly all do not. It is quick enough to ask of each.
inline bool holds_as_it_is(DType dtype, ElementType type) {
  return (type == ElementType::float32 && dtype == f32) || (type == ElementType::int64 && dtype == i64);
}

/// The result of an operator whose type is `type`, from what our ops gave. A float keeps the width that they chose.
Tensor as_result(const Tensor& x, ElementType type);

}  // namespace pullback::detail
