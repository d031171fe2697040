#include "io/csv_numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "io/table.hpp"

namespace pullback::detail {
namespace {

/// NaN if it is no number.
double parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? value : NAN;
}

/// Whether `whole` is like 1,234,567.
bool is_grouped(std::string_view whole, char mark) {
  if (whole.size() % 4 == 0 || whole.front() == '0') return false;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if ((whole.size() - i) % 4 == 0 ? whole[i] != mark : whole[i] < '0' || whole[i] > '9') return false;
  }
  return true;
}

/// With any marks that group its digits. NaN if it is no number.
double parse_unsigned(std::string_view text, char decimal) {
  if (text.starts_with('-')) return NAN;
  const char grouping = decimal == '.' ? ',' : '.';
  std::string plain(text);
  if (const std::size_t last_mark = text.rfind(grouping); last_mark != std::string_view::npos) {
    const std::string_view whole = text.substr(0, text.find(decimal));
    if (last_mark >= whole.size() || !is_grouped(whole, grouping)) return NAN;
    std::erase(plain, grouping);
  }
  std::ranges::replace(plain, decimal, '.');
  return parse_plain(plain);
}

/// With any kind of sign, or as a word. NaN if it is no number.
double parse_as_written(std::string_view cell, char decimal) {
  for (const std::string_view sign : {"-", "−", "+"}) {
    if (!cell.starts_with(sign)) continue;
    const double size = parse_unsigned(cell.substr(sign.size()), decimal);
    return sign == "+" ? size : -size;
  }
  if (equal_ignoring_case(cell, "true")) return 1;
  if (equal_ignoring_case(cell, "false")) return 0;
  return parse_unsigned(cell, decimal);
}

}  // namespace

bool is_missing(std::string_view cell) {
  static constexpr std::array<std::string_view, 10> markers{"",     "na",   "n/a",  "#n/a", "nan",
                                                            "-nan", "null", "none", "?",    "-"};
  return std::ranges::any_of(markers, [&](std::string_view marker) { return equal_ignoring_case(cell, marker); });
}

double number_or_nan(std::string_view cell, char decimal) {
  const double plain = decimal == '.' ? parse_plain(cell) : NAN;
  return std::isnan(plain) ? parse_as_written(cell, decimal) : plain;
}

}  // namespace pullback::detail
