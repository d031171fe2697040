#include "io/csv_numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "io/table.hpp"

namespace pullback::detail {
namespace {

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error != std::errc{} || end != text.end() || std::isnan(value) ? std::nullopt : std::optional(value);
}

/// Whether `whole` is like 1,234,567.
bool is_grouped(std::string_view whole, char mark) {
  if (whole.size() % 4 == 0 || whole.front() == '0') return false;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if ((whole.size() - i) % 4 == 0 ? whole[i] != mark : whole[i] < '0' || whole[i] > '9') return false;
  }
  return true;
}

std::optional<double> parse_unsigned(std::string_view text, char decimal) {
  if (text.starts_with('-')) return std::nullopt;
  if (const auto value = decimal == '.' ? parse_plain(text) : std::nullopt) return value;
  const char grouping = decimal == '.' ? ',' : '.';
  std::string plain(text);
  if (const std::size_t last_mark = text.rfind(grouping); last_mark != std::string_view::npos) {
    const std::string_view whole = text.substr(0, text.find(decimal));
    if (last_mark >= whole.size() || !is_grouped(whole, grouping)) return std::nullopt;
    std::erase(plain, grouping);
  }
  std::ranges::replace(plain, decimal, '.');
  return parse_plain(plain);
}

}  // namespace

bool is_missing(std::string_view cell) {
  constexpr std::array markers{"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "?", "-"};
  return std::ranges::any_of(markers, [&](std::string_view marker) { return equal_ignoring_case(cell, marker); });
}

std::optional<double> parse_number(std::string_view cell, char decimal) {
  for (const std::string_view sign : {"-", "−", "+"}) {
    if (!cell.starts_with(sign)) continue;
    const std::optional<double> size = parse_unsigned(cell.substr(sign.size()), decimal);
    return size && sign != "+" ? -*size : size;
  }
  if (equal_ignoring_case(cell, "true")) return 1;
  if (equal_ignoring_case(cell, "false")) return 0;
  return parse_unsigned(cell, decimal);
}

}  // namespace pullback::detail
