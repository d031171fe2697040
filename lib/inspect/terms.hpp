// Expressions in the form in which they are written, with signs and constant factors gathered at the front.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/op.hpp"
#include "inspect/symbols.hpp"

namespace pullback::detail {

struct Factor;
using Factors = std::vector<std::shared_ptr<const Factor>>;

/// numerator · (the elementwise product of `factors`) / (denominator · that of `divisors`).
struct Term {
  double numerator = 1;
  double denominator = 1;
  Factors factors{};
  Factors divisors{};

  bool is_number() const { return factors.empty() && divisors.empty(); }
  /// The one factor, if the term has nothing else but a coefficient.
  const Factor* sole_factor() const { return factors.size() == 1 && divisors.empty() ? factors[0].get() : nullptr; }
  /// The shape of what is written. It broadcasts to the shape of the value.
  Shape shape() const;
  /// How many symbols and ops are written.
  std::size_t length() const;
};

struct Factor {
  /// The last two are of the index form: an element of the operand, and the operand summed over indices.
  enum class Role { symbol, sum, broadcast, op, element, index_sum };

  Role kind;
  Shape shape;
  std::vector<Term> operands{};
  const Node* node = nullptr;  ///< For an op: its settings and notation.
  std::size_t symbol = 0;      ///< For a symbol: the number of the value that it names.
  Indices indices{};
  std::size_t length = 1;
};

Term term_from(Factor factor);
Term product_of(Term a, const Term& b);
inline Term reciprocal(const Term& term) { return {term.denominator, term.numerator, term.divisors, term.factors}; }

/// Takes the coefficient out of `term`, and returns it.
Term extract_coefficient(Term& term);

Term symbol_term(std::size_t symbol, const Shape& shape);

/// Visits each symbol as often as it is written.
void for_each_symbol(const Term& term, const std::function<void(std::size_t)>& visit);

/// The op of `node` on the terms of its inputs, simplified.
Term applied(const Node& node, std::vector<Term> operands);

/// `term` with the broadcast to `shape` written out, if it is not of that shape already.
Term filled_out(Term term, const Shape& shape);

}  // namespace pullback::detail
