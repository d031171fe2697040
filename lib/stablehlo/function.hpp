// A function in StableHLO, written as text with no MLIR library.
//
// Every op is printed in MLIR's generic form, which all plugins parse. A `Value` is a handle to the result of one op,
// and the functions in arithmetic.hpp and arrays.hpp each append ops to the function that their operands belong to.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <pullback/dtype.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace pullback::hlo {

/// The type of an array's elements.
enum class Scalar : std::uint8_t {
  boolean,
  u8,
  u16,
  i32,
  u32,
  i64,
  u64,
  bf16,
  f16,
  f32,
  f64,
  complex_f32,
  complex_f64
};

Scalar scalar_of(DType dtype);
bool is_real(Scalar scalar);
/// The unsigned integer that is as wide.
Scalar bits_of(Scalar scalar);

/// Extents, or a list of axes.
using Dims = std::vector<std::int64_t>;

std::int64_t size_of(const Dims& dims);
/// The shape that both broadcast to, by NumPy's rule.
Dims common_dims(Dims a, Dims b);
/// The numbers from `begin` up to `end`.
Dims counted(std::int64_t begin, std::int64_t end);
/// "1, 2"
std::string listed(const Dims& numbers);
/// "name = array<i64: 1, 2>"
std::string array_attribute(std::string_view name, const Dims& numbers);
/// "name = 1 : i64"
std::string integer_attribute(std::string_view name, std::int64_t number);
/// A user's text as a string of MLIR.
std::string quoted(std::string_view text);

struct Type {
  Scalar scalar;
  Dims dims;

  std::string text() const;
};

class Function;

struct Value {
  Function* function = nullptr;
  std::uint32_t id = 0;

  bool defined() const { return function != nullptr; }
  const Type& type() const;
  Scalar scalar() const { return type().scalar; }
  const Dims& dims() const { return type().dims; }
  std::int64_t rank() const { return std::ssize(dims()); }
  /// A negative axis counts from the end.
  std::int64_t extent(std::int64_t axis) const;
};
using Values = std::vector<Value>;

class Function {
 public:
  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  Value add_argument(const Type& type, std::string_view attributes = "");

  /// Appends an op, unless an equal one is there already. A `name` with no dialect is StableHLO's.
  Values add(std::string_view name, const Values& inputs, const std::vector<Type>& results,
             std::string_view attributes = "", std::string_view regions = "");

  /// The text of a region whose arguments have these types. `body` adds its ops, and returns its results.
  std::string region(const std::vector<Type>& arguments, const std::function<Values(const Values&)>& body);

  /// A module that holds the function as `main`. Each result gets `result_attributes`.
  std::string module_text(const Values& results, std::string_view result_attributes = "") const;

  const Type& type_of(Value value) const { return types_[value.id]; }

 private:
  struct Block {
    std::string text;
    std::unordered_map<std::string, Values> ops;
  };

  Value new_value(const Type& type);

  std::deque<Type> types_;
  std::string arguments_;
  std::deque<Block> blocks_{1};  // The last is the one that is being written.
};

/// Appends an op with one result to the function of its first input.
Value apply(std::string_view name, const Values& inputs, const Type& result, std::string_view attributes = "",
            std::string_view regions = "");

}  // namespace pullback::hlo
