// Numbers as text.
#pragma once

#include <string>

namespace pullback::detail {

/// The shortest text that reads back as the same number, whatever the locale.
std::string to_text(double value);

/// At most `digits` significant digits.
std::string to_text(double value, int digits);

}  // namespace pullback::detail
