// Finding a column by name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pullback::detail {

/// Matches exactly if it can, else without regard to case. Throws, with the names that exist, unless one column
/// matches.
std::size_t find_column(const std::vector<std::string>& columns, std::string_view name, std::string_view caller);

}  // namespace pullback::detail
