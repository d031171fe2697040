// Reads numbers as people write them, whatever the process's locale.
#pragma once

#include <optional>
#include <string_view>

namespace pullback::detail {

/// Empty, or a marker such as NA or nan.
bool is_missing(std::string_view cell);

/// The cell's value if `decimal` is the decimal mark. The other mark may group digits in threes. TRUE is 1, FALSE 0.
std::optional<double> parse_number(std::string_view cell, char decimal);

/// Whether either decimal mark makes it a number.
inline bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

}  // namespace pullback::detail
