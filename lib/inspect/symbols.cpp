#include "inspect/symbols.hpp"

#include <algorithm>
#include <array>

#include "core/failure.hpp"
#include "inspect/latex.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

constexpr std::string_view numerals = "0123456789";

std::string shifted(std::string_view number, bool raised) {
  constexpr std::array below{"₀", "₁", "₂", "₃", "₄", "₅", "₆", "₇", "₈", "₉"};
  constexpr std::array above{"⁰", "¹", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸", "⁹"};
  std::string text;
  for (const char digit : number) text += (raised ? above : below)[static_cast<std::size_t>(digit - '0')];
  return text;
}

bool is_numeral(std::string_view text) {
  return !text.empty() && text.find_first_not_of(numerals) == std::string_view::npos;
}

/// Whether it could not be taken for a number or a formula.
bool is_word(std::string_view name) {
  const auto fits = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' || (c >= '0' && c <= '9') ||
           (c & 0x80) != 0;
  };
  return std::ranges::all_of(name, fits) && name.find_first_not_of("0123456789.") != std::string_view::npos;
}

std::string upright(std::string_view name) { return "\\mathrm{" + escape_latex(name) + '}'; }

TextAndLatex write_stem(std::string_view stem) {
  for (const auto& [name, letter] : greek_letters) {
    if (stem == name || stem == letter) return {std::string(letter), sentence("\\", name)};
  }
  if (stem.size() > 4 && stem.ends_with("_hat")) {
    const TextAndLatex bare = write_stem(stem.substr(0, stem.size() - 4));
    TextAndLatex hatted{bare.text + "\u0302", "\\hat{" + bare.latex + '}'};
    if (bare.text == "Y") hatted.text = "Ŷ";
    if (bare.text == "y") hatted.text = "ŷ";
    return hatted;
  }
  return {std::string(stem), escape_latex(stem).size() == 1 ? std::string(stem) : upright(stem)};
}

TextAndLatex write_symbol(std::string_view given) {
  const std::string name = shortened(given, 60);
  if (!is_word(name)) return {'"' + name + '"', upright(name)};
  std::string stem = name.substr(0, name.find_last_not_of(numerals) + 1);
  std::string index = name.substr(stem.size());
  if (const std::size_t dot = name.find('.');
      dot != std::string::npos && dot + 1 < name.size() && is_numeral(name.substr(0, dot))) {
    stem = name.substr(dot + 1);  // A layer of a Sequential: "0.weight".
    index = name.substr(0, dot);
  }
  if (!index.empty()) {
    if (stem.size() > 1 && stem.ends_with('_')) stem.pop_back();
    const TextAndLatex bare = write_stem(stem);
    return {bare.text + shifted(index, false), sentence(bare.latex, "_{", index, "}")};
  }
  // W_hh and theta_out, but not running_mean.
  const std::string head = name.substr(0, name.find('_'));
  if (head.size() + 1 < name.size() && !name.ends_with("_hat") &&
      (head.size() == 1 || std::ranges::count(greek_letters, head, &GreekLetter::first) > 0)) {
    const TextAndLatex bare = write_stem(head);
    return {bare.text + name.substr(head.size()),
            sentence(bare.latex, "_{", write_stem(name.substr(head.size() + 1)).latex, "}")};
  }
  return write_stem(name);
}

}  // namespace

TextAndLatex subscript(const Indices& indices) {
  TextAndLatex letters;
  for (const std::size_t index : indices) {
    letters.text += index_letters[index].second;
    letters.latex += index_letters[index].first;
  }
  return {letters.text, indices.empty() ? "" : "_{" + letters.latex + '}'};
}

TextAndLatex with_indices(const TextAndLatex& symbol, const Indices& indices) {
  const TextAndLatex below = subscript(indices);
  if (indices.empty() || (symbol.latex.find("_{") == std::string::npos && symbol.latex.find("^{") == std::string::npos))
    return {symbol.text + below.text, symbol.latex + below.latex};
  return {sentence("(", symbol.text, ")", below.text), sentence("(", symbol.latex, ")", below.latex)};
}

bool Symbols::is_taken(std::string_view name) const { return uses_.contains(write_symbol(name).text); }

TextAndLatex Symbols::claim(std::string_view name) {
  TextAndLatex symbol = write_symbol(name);
  const std::size_t use = ++uses_[symbol.text];
  if (use == 1) return symbol;
  return {sentence(symbol.text, "⁽", shifted(std::to_string(use), true), "⁾"),
          sentence("{", symbol.latex, "^{(", use, ")}}")};
}

TextAndLatex Symbols::claim_numbered(const std::string& stem) {
  std::size_t& number = last_number_[stem];
  while (is_taken(sentence(stem, ++number))) {
  }
  return claim(sentence(stem, number));
}

}  // namespace pullback::detail
