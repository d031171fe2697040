#include "text/text_table.hpp"

#include <algorithm>
#include <array>

#include "text/numbers.hpp"

namespace pullback::detail {

std::size_t display_width(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }));
}

std::string text_table(const TextRows& rows, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (const auto& row : rows) {
    for (std::size_t c = 0; row.size() > 1 && c < row.size(); ++c)
      widths[c] = std::max(widths[c], display_width(row[c]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t c = 0; c < row.size(); ++c) {
      const std::string gap(row.size() == 1 ? 0 : widths[c] - display_width(row[c]), ' ');
      text += (c == 0 ? "" : "  ") + (sides[c] == 'r' ? gap + row[c] : row[c] + gap);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string with_prefix(double value, std::string_view unit) {
  constexpr std::array prefixes{"n", "µ", "m", "", "k", "M", "G", "T"};
  std::size_t prefix = 3;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;
  for (; value > 0 && value < 0.9995 && prefix > 0; --prefix) value *= 1000;
  return to_text(value, 3) + ' ' + prefixes[prefix] + std::string(unit);
}

}  // namespace pullback::detail
