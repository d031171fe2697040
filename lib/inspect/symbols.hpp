// Turns names such as "theta1" into symbols such as θ₁.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pullback::detail {

/// One symbol or phrase, in Unicode and in LaTeX.
struct TextAndLatex {
  std::string text;
  std::string latex;
};

/// The letters that Unicode has as subscripts.
inline constexpr std::array<std::pair<char, std::string_view>, 16> index_letters{{{'i', "ᵢ"},
                                                                                  {'j', "ⱼ"},
                                                                                  {'k', "ₖ"},
                                                                                  {'l', "ₗ"},
                                                                                  {'m', "ₘ"},
                                                                                  {'n', "ₙ"},
                                                                                  {'p', "ₚ"},
                                                                                  {'r', "ᵣ"},
                                                                                  {'s', "ₛ"},
                                                                                  {'t', "ₜ"},
                                                                                  {'u', "ᵤ"},
                                                                                  {'v', "ᵥ"},
                                                                                  {'h', "ₕ"},
                                                                                  {'a', "ₐ"},
                                                                                  {'e', "ₑ"},
                                                                                  {'x', "ₓ"}}};

/// Positions in `index_letters`.
using Indices = std::vector<std::size_t>;

TextAndLatex subscript(const Indices& indices);

/// A symbol that has a subscript or superscript already goes in brackets: (W₁)ᵢⱼ.
TextAndLatex with_indices(const TextAndLatex& symbol, const Indices& indices);

/// Hands out symbols, no two alike.
class Symbols {
 public:
  /// A name that is taken gets a superscript: W⁽²⁾.
  TextAndLatex claim(std::string_view name);

  /// `stem` with the next number that is free.
  TextAndLatex claim_numbered(const std::string& stem);

  bool is_taken(std::string_view name) const;

 private:
  std::map<std::string, std::size_t> uses_;
  std::map<std::string, std::size_t> last_number_;
};

}  // namespace pullback::detail
