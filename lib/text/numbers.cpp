#include "text/numbers.hpp"

#include <array>
#include <charconv>
#include <cmath>

namespace pullback::detail {
namespace {

template <class... Format>
std::string format_number(double value, Format... format) {
  if (std::isnan(value)) return "nan";  // Its sign means nothing.
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format...).ptr};
}

}  // namespace

std::string to_text(double value) {
  const bool whole = std::abs(value) < 1e15 && value == std::trunc(value);
  return whole ? format_number(value, std::chars_format::fixed) : format_number(value);
}

std::string to_text(double value, int digits) { return format_number(value, std::chars_format::general, digits); }

}  // namespace pullback::detail
