// Makes LaTeX that any engine takes, and that fits a page.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pullback::detail {

/// LaTeX's name for it, and the letter.
using GreekLetter = std::pair<std::string_view, std::string_view>;

inline constexpr std::array<GreekLetter, 36> greek_letters{
    {{"alpha", "α"},   {"beta", "β"},  {"gamma", "γ"},  {"delta", "δ"}, {"epsilon", "ε"},  {"zeta", "ζ"},
     {"eta", "η"},     {"theta", "θ"}, {"iota", "ι"},   {"kappa", "κ"}, {"lambda", "λ"},   {"mu", "μ"},
     {"nu", "ν"},      {"xi", "ξ"},    {"pi", "π"},     {"rho", "ρ"},   {"sigma", "σ"},    {"tau", "τ"},
     {"upsilon", "υ"}, {"phi", "φ"},   {"chi", "χ"},    {"psi", "ψ"},   {"omega", "ω"},    {"Gamma", "Γ"},
     {"Delta", "Δ"},   {"Theta", "Θ"}, {"Lambda", "Λ"}, {"Xi", "Ξ"},    {"Pi", "Π"},       {"Sigma", "Σ"},
     {"Upsilon", "Υ"}, {"Phi", "Φ"},   {"Psi", "Ψ"},    {"Omega", "Ω"}, {"varsigma", "ς"}, {"ell", "ℓ"}}};

/// Maths with its characters beyond ASCII spelt out. In a `document`, one that pdfLaTeX lacks appears there as its code
/// point, and as itself under a Unicode engine.
std::string with_portable_characters(std::string_view maths, bool document);

/// About how many points wide it is set at 10 pt. It errs on the wide side.
double latex_width(std::string_view maths);

/// Cuts a formula at its spaces into rows of at most `width` points, where it can.
std::vector<std::string> latex_rows(std::string maths, double width);

}  // namespace pullback::detail
