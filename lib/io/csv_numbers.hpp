// Reads numbers as people write them, whatever the process's locale.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pullback::detail {

bool equal_ignoring_case(std::string_view a, std::string_view b);

/// Empty, or a marker such as NA or nan.
bool is_missing(std::string_view cell);

/// The cell's value if `decimal` is the decimal mark. The other mark may group digits in threes. TRUE is 1, FALSE 0.
std::optional<double> parse_number(std::string_view cell, char decimal);

/// Whether either decimal mark makes it a number.
bool is_number(std::string_view cell);

/// Whether the two marks make it two different numbers, as with 1,234.
bool reads_two_ways(std::string_view cell);

}  // namespace pullback::detail
