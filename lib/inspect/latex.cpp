#include "inspect/latex.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/utf.hpp>
#include <cstdio>

#include "core/failure.hpp"

namespace pullback::detail {

namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// The accented Latin letters that the default font encoding can build.
bool is_in_default_font(char32_t code) {
  constexpr std::u32string_view lacking = U"ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų";
  return code >= 0xC0 && code < 0x17F && lacking.find(code) == std::u32string_view::npos;
}

/// Reads a formula from left to right.
class Measure {
 public:
  explicit Measure(std::string_view maths) : rest_(maths) {}

  /// Up to the end, or to the brace that closes the group.
  double group() {
    double width = 0;
    while (!rest_.empty() && rest_.front() != '}') width += item();
    rest_.remove_prefix(rest_.empty() ? 0 : 1);
    return width;
  }

 private:
  double item() {
    if (rest_.empty()) return 0;
    const char c = rest_.front();
    rest_.remove_prefix(1);
    if (c == '\\') return command();
    if (c == '{') return group();
    if (c == '_' || c == '^') return 0.85 * item() + 0.5;
    if (c == ' ' || (static_cast<unsigned char>(c) & 0xC0U) == 0x80U) return 0;
    if (static_cast<unsigned char>(c) >= 0xE0) return 40;  // It may be written as its code point.
    if (std::string_view("+-=<>:").find(c) != std::string_view::npos) return 13.5;
    if (std::string_view("ijltfr.[]()").find(c) != std::string_view::npos) return 4.2;
    if (c == 'm' || c == 'w' || c == 'M' || c == 'W') return 10;
    return (c >= 'A' && c <= 'Z') || (c & 0x80) != 0 ? 8.5 : 5.4;
  }

  double command() {
    const auto letters = static_cast<std::size_t>(std::ranges::find_if_not(rest_, is_letter) - rest_.begin());
    const std::string_view name = rest_.substr(0, std::max<std::size_t>(letters, 1));
    rest_.remove_prefix(name.size());
    if (name == "frac") {
      const double above = item();
      return std::max(above, item()) + 3;
    }
    for (const std::string_view styling : {"mathrm", "text", "hat", "operatorname", "left", "right", ","}) {
      if (name == styling) return 2;
    }
    for (const std::string_view wide : {"sum", "tanh", "exp", "log", "sin", "cos", "max"}) {
      if (name == wide) return 22;
    }
    if (name == "_") return 4;
    return name == "odot" || name == "ge" || name == "ne" ? 13.5 : 9;
  }

  std::string_view rest_;
};

}  // namespace

std::string with_portable_characters(std::string_view maths, bool document) {
  std::string portable;
  for (const char* at = maths.data(); at != maths.data() + maths.size();) {
    const char* const first = at;
    const char32_t code = boost::locale::utf::utf_traits<char>::decode(at, maths.data() + maths.size());
    const std::string_view character(first, at);
    const auto* greek = std::ranges::find(greek_letters, character, &GreekLetter::second);
    if (code < 0x80) {
      portable += character;
    } else if (greek != greek_letters.end()) {
      portable += sentence("{\\", greek->first, "}");
    } else if (!document || is_in_default_font(code)) {
      portable += sentence("\\text{", character, "}");
    } else {
      std::array<char, 16> digits{};
      std::snprintf(digits.data(), digits.size(), "%04X", static_cast<unsigned>(code));
      portable += sentence("\\text{\\ifdefined\\Umathcode ", character, "\\else U+", digits.data(), "\\fi}");
    }
  }
  return portable;
}

double latex_width(std::string_view maths) { return Measure(maths).group(); }

std::vector<std::string> latex_rows(std::string maths, double width) {
  if (latex_width(maths) <= width) return {maths};
  // Brackets that grow must open and close in one row.
  boost::replace_all(maths, "\\left(", "(");
  boost::replace_all(maths, "\\right)", ")");
  std::vector<std::string> rows(1);
  std::size_t begin = 0;
  int depth = 0;
  for (std::size_t at = 0; at <= maths.size(); ++at) {
    if (at < maths.size() && maths[at] == '\\') {
      ++at;
    } else if (at == maths.size() || (maths[at] == ' ' && depth == 0)) {
      const std::string piece = maths.substr(begin, at - begin);
      if (!rows.back().empty() && latex_width(rows.back() + piece) > width) rows.emplace_back();
      rows.back() += piece;
      begin = at;
    } else {
      if (maths[at] == '{') ++depth;
      if (maths[at] == '}') --depth;
    }
  }
  return rows;
}

}  // namespace pullback::detail
