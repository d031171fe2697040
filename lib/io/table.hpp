// Finds columns by name.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace pullback::detail {

constexpr char lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

inline bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower_case, lower_case);
}

class ColumnIndex {
 public:
  ColumnIndex(const std::vector<std::string>& columns, std::string caller);

  /// The one with exactly this name or, failing that, with it in another case or after "# ". Throws unless there is
  /// one.
  std::size_t find(std::string_view name) const;

 private:
  using Positions = std::unordered_map<std::string, std::vector<std::size_t>>;

  const std::vector<std::string>& columns_;
  std::string caller_;
  Positions exact_, loose_;
};

}  // namespace pullback::detail
