// Each subexpression carries its precedence, and is put in brackets only where its place needs a higher one. An op is
// written from the pattern in its notation. There #0 to #9 stand for its operands, #* for a list of them all, #+ for
// all but the first, and @ for its settings.
#include "inspect/typesetter.hpp"

#include <cmath>

#include "core/failure.hpp"
#include "inspect/latex.hpp"
#include "text/escape.hpp"

namespace pullback::detail {
namespace {

/// How tightly a subexpression holds together, from loosest to tightest. None reaches the last.
enum class Precedence { relation, sum, product, summation, matrix_product, power, atom, none };

constexpr double widest_group = 140;  // Points.

struct Subexpression {
  std::string text;
  Precedence precedence;
};

class Typesetter {
 public:
  Typesetter(const Worksheet& sheet, bool latex, bool indexed) : sheet_(sheet), latex_(latex), indexed_(indexed) {}

  Subexpression term(const Term& term) const {
    if (term.numerator >= 0 || std::isnan(term.numerator)) return magnitude(term);
    return {either("−", "-") + at_least(Precedence::product, magnitude(term)), Precedence::sum};
  }

 private:
  std::string either(const std::string& text, const std::string& latex) const { return latex_ ? latex : text; }

  std::string either(const TextAndLatex& both) const { return either(both.text, both.latex); }

  std::string at_least(Precedence precedence, const Subexpression& phrase) const {
    return phrase.precedence >= precedence ? phrase.text
                                           : either("(", "\\left(") + phrase.text + either(")", "\\right)");
  }

  Subexpression number(double value) const {
    if (std::isinf(value)) return {either("∞", "\\infty"), Precedence::atom};
    const std::string text = to_text(value, 12);
    const std::size_t exponent = text.find('e');
    if (!latex_ || exponent == std::string::npos) return {text, Precedence::atom};
    return {sentence(text.substr(0, exponent), " \\cdot 10^{", std::stoi(text.substr(exponent + 1)), "}"),
            Precedence::product};
  }

  /// A coefficient, unless it is 1, and then the factors.
  Subexpression product(double coefficient, const Factors& factors) const {
    if (factors.empty()) return number(coefficient);
    Subexpression phrase = factor(*factors[0]);
    if (factors.size() > 1) {
      phrase = {at_least(Precedence::power, phrase), Precedence::product};
      for (std::size_t i = 1; i < factors.size(); ++i) {
        const bool by_scalar = factors[i]->shape.empty() || (i == 1 && factors[0]->shape.empty());
        const std::string times = by_scalar ? either(" · ", " \\cdot ") : either(" ⊙ ", " \\odot ");
        phrase.text += indexed_ ? either(" ", "\\, ") : times;
        // A sum over indices reaches to the end of its product.
        const bool may_be_bare = i + 1 == factors.size() && factors[i]->kind == Factor::Role::index_sum;
        phrase.text += at_least(may_be_bare ? Precedence::product : Precedence::power, factor(*factors[i]));
      }
    }
    if (coefficient == 1) return phrase;
    return {number(coefficient).text + either(" ", "\\, ") + at_least(Precedence::product, phrase),
            Precedence::product};
  }

  Subexpression magnitude(const Term& term) const {
    const double numerator = std::abs(term.numerator);
    if (term.denominator == 1 && term.divisors.empty()) return product(numerator, term.factors);
    const Subexpression below = product(term.denominator, term.divisors);
    // A row cannot be broken inside a fraction.
    const bool in_front = term.divisors.empty() && !term.factors.empty();
    if (!latex_ || (!in_front && std::max(latex_width(below.text), latex_width(product(numerator, term.factors).text)) >
                                     widest_group))
      return {
          at_least(Precedence::product, product(numerator, term.factors)) + " / " + at_least(Precedence::power, below),
          Precedence::product};
    const std::string fraction = sentence(
        "\\frac{", (in_front ? number(numerator) : product(numerator, term.factors)).text, "}{", below.text, "}");
    return {in_front ? fraction + ' ' + at_least(Precedence::product, product(1, term.factors)) : fraction,
            Precedence::product};
  }

  Subexpression sum(const std::vector<Term>& parts) const {
    std::string text;
    for (const Term& part : parts) {
      const bool negative = part.numerator < 0;
      if (!text.empty()) {
        text += negative ? either(" − ", " - ") : " + ";
      } else if (negative) {
        text = either("−", "-");
      }
      text += at_least(Precedence::product, magnitude(part));
    }
    return {text, Precedence::sum};
  }

  Subexpression factor(const Factor& factor) const {
    switch (factor.kind) {
      case Factor::Role::symbol:
        return {either(sheet_.symbol(factor.symbol)), Precedence::atom};
      case Factor::Role::sum:
        return sum(factor.operands);
      case Factor::Role::broadcast:
        return {sentence(function_name("broadcast"), "(", term(factor.operands[0]).text, ", ", factor.shape, ")"),
                Precedence::atom};
      case Factor::Role::element:
        return element(*factor.operands[0].factors[0], factor.indices);
      case Factor::Role::index_sum:
        return {either("Σ", "\\sum") + either(subscript(factor.indices)) + ' ' +
                    at_least(Precedence::product, term(factor.operands[0])),
                Precedence::product};
      default:
        return op(*factor.node, factor.operands);
    }
  }

  /// Of a symbol, or of an op that has no index form and so is written as a whole.
  Subexpression element(const Factor& whole, const Indices& indices) const {
    if (whole.kind == Factor::Role::symbol)
      return {either(with_indices(sheet_.symbol(whole.symbol), indices)), Precedence::atom};
    Subexpression phrase = Typesetter(sheet_, latex_, false).factor(whole);
    if (indices.empty()) return phrase;
    return {
        at_least(phrase.text.ends_with(')') ? Precedence::atom : Precedence::none, phrase) + either(subscript(indices)),
        Precedence::atom};
  }

  std::string function_name(std::string_view name) const {
    return either(printable(name), "\\operatorname{" + escape_latex(name) + '}');
  }

  Subexpression op(const Node& node, const std::vector<Term>& operands) const {
    const Notation& notation = node.op->notation;
    const auto filled = [&](std::string_view pattern, Precedence operand) {
      return fill(pattern, node, operands, operand);
    };
    const std::string_view pattern = latex_ ? notation.latex : notation.text;
    // A row cannot be broken inside braces, so a long operand of a power or root goes in brackets.
    if (latex_ && pattern.find("{#0}") != std::string_view::npos && latex_width(term(operands[0]).text) > widest_group)
      return notation.form == Form::power
                 ? Subexpression{filled("#0" + std::string(pattern.substr(4)), Precedence::atom), Precedence::power}
                 : Subexpression{function_name(node.op->name) + filled("(#0)", Precedence::relation), Precedence::atom};
    switch (notation.form) {
      case Form::matrix_product:
        return {at_least(Precedence::matrix_product, term(operands[0])) + ' ' +
                    at_least(Precedence::power, term(operands[1])),
                Precedence::matrix_product};
      case Form::transpose:
        return {filled(either("#0ᵀ", "#0^{\\top}"), Precedence::atom), Precedence::power};
      case Form::power:
        return {filled(pattern, Precedence::atom), Precedence::power};
      case Form::relation:
        return {filled(pattern, Precedence::sum), Precedence::relation};
      case Form::summation:
        return {filled(pattern, Precedence::power), Precedence::summation};
      default:
        if (pattern.starts_with("#0[") || pattern == "#0") return {filled(pattern, Precedence::atom), Precedence::atom};
        if (!pattern.empty()) return {filled(pattern, Precedence::relation), Precedence::atom};
        return {function_name(node.op->name) +
                    filled(notation.settings != nullptr ? "(#*, @)" : "(#*)", Precedence::relation),
                Precedence::atom};
    }
  }

  std::string fill(std::string_view pattern, const Node& node, const std::vector<Term>& operands,
                   Precedence precedence) const {
    const std::string settings = node.op->notation.settings != nullptr ? node.op->notation.settings(node) : "";
    const std::string written = either(settings, "\\mathrm{" + escape_latex(settings) + '}');
    std::string text;
    for (std::size_t at = 0; at < pattern.size(); ++at) {
      if (pattern.substr(at).starts_with("_@")) {
        if (!settings.empty()) text += either('_' + written, "_{" + written + '}');
        ++at;
      } else if (pattern[at] == '@') {
        text += written;
      } else if (pattern[at] != '#') {
        text += pattern[at];
      } else if (const char which = pattern[++at]; which == '*' || which == '+') {
        const std::span listed = std::span(operands).subspan(which == '+' ? 1 : 0);
        for (const Term& operand : listed) text += (&operand == listed.data() ? "" : ", ") + term(operand).text;
      } else {
        text += at_least(precedence, term(operands[static_cast<std::size_t>(pattern[at] - '0')]));
      }
    }
    return text;
  }

  const Worksheet& sheet_;
  bool latex_;
  bool indexed_;
};

}  // namespace

std::string term_text(const Term& term, const Worksheet& sheet, bool indexed) {
  return Typesetter(sheet, false, indexed).term(term).text;
}
std::string term_latex(const Term& term, const Worksheet& sheet, bool indexed) {
  return Typesetter(sheet, true, indexed).term(term).text;
}

}  // namespace pullback::detail
