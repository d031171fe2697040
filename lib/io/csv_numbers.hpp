// Reads numbers as people write them, whatever the process's locale.
#pragma once

#include <cmath>
#include <optional>
#include <string_view>

namespace pullback::detail {

/// Empty, or a marker such as NA or nan.
bool is_missing(std::string_view cell);

/// The cell's value if `decimal` is the decimal mark. The other mark may group digits in threes. TRUE is 1, FALSE 0.
double number_or_nan(std::string_view cell, char decimal);

/// That, if the cell is a number. It is inline because a call that returns an optional takes as long as the parsing.
inline std::optional<double> parse_number(std::string_view cell, char decimal) {
  const double value = number_or_nan(cell, decimal);
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

/// Whether either decimal mark makes it a number.
inline bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

}  // namespace pullback::detail
