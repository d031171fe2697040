// Turns names such as "theta1" into symbols such as θ₁.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace pullback::detail {

/// Something written both ways.
struct Written {
  std::string text;
  std::string latex;
};

/// Hands out symbols, no two alike.
class Symbols {
 public:
  /// A name that is taken gets a superscript: W⁽²⁾.
  Written claim(std::string_view name);

  /// `stem` with the next number that is free.
  Written claim_numbered(const std::string& stem);

  bool is_taken(std::string_view name) const;

 private:
  std::map<std::string, std::size_t> uses_;
  std::map<std::string, std::size_t> last_number_;
};

}  // namespace pullback::detail
