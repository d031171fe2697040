// How an op is written in equations.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <pullback/tensor.hpp>
#include <span>
#include <string>
#include <string_view>

namespace pullback::detail {

/// What an op is in algebra. This decides its brackets, and what may be cancelled or moved through it.
enum class Form : std::uint8_t {
  call,      ///< f(a, b), or anything else that carries its own brackets.
  relation,  ///< a < b
  power,     ///< a², with a bracketed unless it is a single term.
  sum,
  difference,
  negation,
  product,
  quotient,
  matrix_product,
  transpose,
  summation,  ///< Σ a. Linear, so signs and constant factors move out.
  linear,     ///< A call that is linear in its first operand, so signs and constant factors move out.
  broadcast,  ///< Left unwritten where the op that uses it broadcasts anyway.
  identity,   ///< Never written.
};

/// For each axis of an operand, the axis of the result that has the same index, or `summed_axis`.
using AxisFates = std::array<std::size_t, max_rank>;
inline constexpr std::size_t summed_axis = max_rank;

struct Notation {
  Form form = Form::call;
  /// Patterns, in which #0 to #9 are the operands, #* is all of them, #+ all but the first, and @ is `settings`.
  /// _@ makes them a subscript, if there are any.
  /// The default is the op's name followed by its operands.
  std::string_view text{};
  std::string_view latex{};
  std::string (*settings)(const Node& node) = nullptr;
  /// For an op that only moves or sums the axes of its operand, so that it can be written with indices.
  std::optional<AxisFates> (*axes)(const Node& node) = nullptr;

  /// A loss: unless they have names, its operands are called Ŷ and Y.
  bool compares = false;
};

}  // namespace pullback::detail
