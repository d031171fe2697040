// Reports in aligned columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pullback::detail {

using TextRows = std::vector<std::vector<std::string>>;

/// `sides` has 'l' or 'r' for each column. A row of one cell is a note, which runs across the columns.
std::string text_table(const TextRows& rows, std::string_view sides);

/// How many columns of a terminal UTF-8 text takes, at one for each character.
std::size_t display_width(std::string_view text);

/// Three digits and a metric prefix: "1.25 MB".
std::string with_prefix(double value, std::string_view unit);

/// Keeps the first and last of `items`, `most` in all, and returns how many were taken from the middle.
template <class Item>
std::size_t cut_middle(std::vector<Item>& items, std::size_t most) {
  if (items.size() <= most) return 0;
  const std::size_t excess = items.size() - most;
  const auto first = items.begin() + static_cast<std::ptrdiff_t>((most + 1) / 2);
  items.erase(first, first + static_cast<std::ptrdiff_t>(excess));
  return excess;
}

}  // namespace pullback::detail
