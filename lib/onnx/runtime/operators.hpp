// The table from ONNX's operators to our ops, and what a row of it is given.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <pullback/pullback.hpp>
#include <variant>

#include "onnx/runtime/element_type.hpp"

namespace pullback::detail::importing {

using Integers = std::vector<std::int64_t>;

class PackedWeight;

/// A tensor with its ONNX type. An operator that leaves the type undefined means that of its first input.
struct Value {
  /// Quantised integers are held as floats, which carry a gradient.
  bool is_integer_in_floats() const {
    return type != ElementType::float32 && tensor.defined() && is_float(node_of(tensor).dtype) && held_as(type) == i64;
  }

  Tensor tensor;
  ElementType type = ElementType::undefined;
  PackedWeight* packed = nullptr;            ///< Only for a stored matrix of a model whose weights are constant.
  const nn::Generator* generator = nullptr;  ///< Only for `no_value`, in a model that draws.
};

using ValueId = std::size_t;
/// Stands for an input or output that a node leaves out. Its value is always undefined.
inline constexpr ValueId no_value = 0;

inline Value as_int64(Tensor tensor) { return {std::move(tensor), ElementType::int64}; }

/// A node's inputs in one call. One that was left out is undefined.
struct NodeInputs {
  const Value& value(std::size_t i) const { return values[i < ids.size() ? ids[i] : no_value]; }
  const Tensor& operator[](std::size_t i) const { return value(i).tensor; }
  std::size_t size() const { return ids.size(); }
  bool has(std::size_t i) const { return (*this)[i].defined(); }
  ElementType type(std::size_t i) const { return value(i).type; }
  std::vector<Tensor> all() const;

  /// These read the elements of an input.
  Integers integers(std::size_t i) const;
  std::int64_t integer(std::size_t i) const;

  Rng next_rng() const { return values[no_value].generator->next(); }

  /// An axis of the first input, counted from the start.
  std::int64_t axis(std::int64_t given) const;

  std::span<const ValueId> ids;
  std::span<const Value> values;  ///< All those of the graph, by number.
};

/// A node's outputs. Most have one, which then takes no allocation.
struct Results {
  Results(Tensor one) : first{std::move(one)} {}
  Results(Value one) : first(std::move(one)) {}
  Results(const std::vector<Value>& several) : first(several.at(0)), rest(several.begin() + 1, several.end()) {}

  Value& operator[](std::size_t i) { return i == 0 ? first : rest[i - 1]; }

  Value first;
  std::vector<Value> rest;
};

using Kernel = std::function<Results(const NodeInputs&)>;

/// A list that is an attribute in older opsets, and an input in newer ones.
struct MovedList {
  std::optional<Integers> operator()(const NodeInputs& x) const;

  std::optional<Integers> attribute;
  std::size_t input;
};

/// A node's attributes. Reading one takes it out, and any that is left at the end is refused.
struct NodeSettings {
  /// The first stands for any kind that no operator here reads.
  using Attribute = std::variant<std::monostate, std::int64_t, double, std::string, Integers, std::vector<double>,
                                 std::vector<std::string>, Value>;

  template <class T>
  std::optional<T> take(const std::string& name) {
    const auto found = attributes.extract(name);
    if (found.empty()) return std::nullopt;
    if (!std::holds_alternative<T>(found.mapped())) reject("the attribute ", name, " has the wrong type");
    return std::get<T>(found.mapped());
  }
  template <class T>
  T required(const std::string& name) {
    if (!attributes.contains(name)) reject("the attribute ", name, " is missing");
    return *take<T>(name);
  }

  std::int64_t integer(const std::string& name, std::int64_t otherwise);
  double number(const std::string& name, double otherwise);
  bool flag(const std::string& name, bool otherwise = false);
  /// Which of `choices` it is, as the enumerator in that position. The default is the first.
  template <class Enum>
  Enum choice(const std::string& name, std::initializer_list<std::string_view> choices) {
    return static_cast<Enum>(position_among(name, choices));
  }
  std::size_t position_among(const std::string& name, std::initializer_list<std::string_view> choices);
  /// Refuses any other value.
  void only(const std::string& name, std::int64_t supported);
  MovedList moved(const std::string& name, std::size_t input) { return {take<Integers>(name), input}; }

  std::map<std::string, Attribute> attributes;
  std::int64_t opset = 0;
  std::size_t outputs = 0;  ///< Up to the last that the node names.
};

/// A count with no limit.
inline constexpr std::size_t many = SIZE_MAX;

struct Operator {
  std::string_view name;
  std::size_t least_inputs, most_inputs;
  /// Called once, on reading.
  Kernel (*bind)(NodeSettings& settings);
  std::size_t most_outputs = 1;
  std::int64_t since = 1;  ///< In earlier opsets, the same attributes meant something else.
  /// A bit for each input that is no weight, though it may be a stored array of floats.
  unsigned constant_inputs = 0, statistic_inputs = 0;
  bool draws = false, quantises = false;
  /// So many of its first inputs may be integers that are held as floats, and then so may its results.
  std::size_t inputs_in_floats = 0;
};

using Operators = std::vector<Operator>;

Operators pointwise_operators();
Operators shape_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators network_operators();
Operators window_operators();
Operators resize_operators();
Operators recurrent_operators();
Operators attention_operators();
Operators signal_operators();
Operators warp_operators();
Operators random_operators();
Operators bitwise_operators();
Operators quantised_operators();

/// The convolution that a node's attributes describe. The bias may be undefined.
using Convolver = std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;
Convolver convolver_for(NodeSettings& settings);

/// The operators whose result has every element of their first input, and no other, in another shape or type.
inline constexpr std::array element_moving_operators{"Cast",    "Expand",  "Flatten",   "Identity",
                                                     "Reshape", "Squeeze", "Transpose", "Unsqueeze"};

/// Null if there is none.
const Operator* find_operator(std::string_view name);

/// For an operator with no attributes.
template <auto function>
Kernel plain(NodeSettings& /*none*/) {
  return function;
}

/// The extents from axis `begin` up to `end`.
Integers extents_of(const Tensor& x, std::int64_t begin = 0, std::int64_t end = max_rank);
/// Their product.
std::int64_t size_between(const Tensor& x, std::int64_t begin, std::int64_t end = max_rank);
/// The numbers of the axes from `first` to the last.
Integers axes_from(std::int64_t first, const Tensor& x);
/// With the axes before `axis` as rows, and the rest as columns.
Tensor as_matrix(const Tensor& x, std::int64_t axis);
/// With `widths` zeros or `fill`s before each axis and then after each. A negative width cuts elements off.
Tensor padded_or_cut(const Tensor& x, const Integers& widths, Number fill = 0);
/// The one element of a tensor that counts something, as an integer. `what` names it in an error.
std::int64_t count_in(const Tensor& x, std::string_view what);
/// The one element of a tensor that will have it in every replay, and that has no gradient.
std::optional<double> fixed_number(const Tensor& x);

}  // namespace pullback::detail::importing
