/// @file
/// @ingroup topic_tensor
/// The types of a tensor's elements.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace pullback {

/// The type of a tensor's elements. Only floats have gradients.
enum class DType : std::uint8_t {
  f32,      ///< 32-bit floats: `float`.
  f64,      ///< 64-bit floats: `double`.
  i64,      ///< 64-bit signed integers: `std::int64_t`.
  boolean,  ///< True or false: `bool`.
  bf16,     ///< 16-bit floats for storage, with the range of f32 and 8 bits of precision.
  f16       ///< IEEE 16-bit floats for storage, with 11 bits of precision and a largest value of 65,504.
};

inline constexpr DType f32 = DType::f32;          ///< The dtype of `float`.
inline constexpr DType f64 = DType::f64;          ///< The dtype of `double`.
inline constexpr DType i64 = DType::i64;          ///< The dtype of `std::int64_t`.
inline constexpr DType boolean = DType::boolean;  ///< The dtype of `bool`.

/// A 16-bit float for storage, with the range of f32. Arithmetic on it is done in f32 and gives f32, and so are its
/// gradients. Ops that only move elements keep it.
inline constexpr DType bf16 = DType::bf16;
/// IEEE's 16-bit float, for storage. Arithmetic on it is done in f32 and gives f32, and so are its gradients. Ops that
/// only move elements keep it.
inline constexpr DType f16 = DType::f16;

// A dtype that is added later must be named in each of these, or they do not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

/// True for bf16 and f16.
constexpr bool is_half(DType dtype) {
  switch (dtype) {
    case DType::bf16:
    case DType::f16:
      return true;
    case DType::f32:
    case DType::f64:
    case DType::i64:
    case DType::boolean:
      break;
  }
  return false;
}

/// True for f32, f64, bf16 and f16.
constexpr bool is_float(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::f64:
    case DType::bf16:
    case DType::f16:
      return true;
    case DType::i64:
    case DType::boolean:
      break;
  }
  return false;
}

#pragma GCC diagnostic pop

/// The dtype's name, such as "f32" or "boolean".
std::string to_string(DType dtype);
/// Prints the dtype's name, such as f32.
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// The dtype of `zeros`, `eye`, `linspace`, `randn`, layers and the like when they are given none. It starts as f32.
DType default_dtype();

/// While one of these lives, its float dtype is the default on this thread: `DefaultDType guard(f64);`
class [[nodiscard("name the guard, or it ends at once")]] DefaultDType {
 public:
  /// Makes `dtype` the default until the guard is destroyed. Throws unless it is f32 or f64.
  [[nodiscard("name the guard, or it ends at once")]] explicit DefaultDType(DType dtype);
  DefaultDType(const DefaultDType&) = delete;
  DefaultDType& operator=(const DefaultDType&) = delete;
  ~DefaultDType();

 private:
  DType outer_;
};

/// Any integer type but `bool`.
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// A C++ type that tensors can be made from and read as.
template <class T>
concept Element = std::integral<T> || std::same_as<T, float> || std::same_as<T, double>;

/// The dtype that holds a C++ type. Every integer type is held as i64.
template <Element T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, float>) return f32;
  if (std::same_as<T, double>) return f64;
  return std::same_as<T, bool> ? boolean : i64;
}();

}  // namespace pullback
