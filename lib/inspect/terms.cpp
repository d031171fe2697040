// A term is simplified as it is built. Identities and broadcasts vanish, numbers gather in one fraction at the front,
// nested sums are flattened, and two transposes cancel. An op that is linear in an operand lets that operand's
// coefficient out. The `Form` in an op's notation says which of these apply, so no op is named.
#include "inspect/terms.hpp"

#include <cmath>
#include <numeric>

#include "core/layout.hpp"

namespace pullback::detail {

Term term_from(Factor factor) {
  for (const Term& operand : factor.operands) factor.length += operand.length();
  return {.factors = {std::make_shared<const Factor>(std::move(factor))}};
}

Term extract_coefficient(Term& term) { return {std::exchange(term.numerator, 1), std::exchange(term.denominator, 1)}; }

Term product_of(Term a, const Term& b) {
  a.numerator *= b.numerator;
  a.denominator *= b.denominator;
  a.factors.insert(a.factors.end(), b.factors.begin(), b.factors.end());
  a.divisors.insert(a.divisors.end(), b.divisors.begin(), b.divisors.end());
  const auto is_whole = [](double x) { return x != 0 && std::abs(x) < 0x1p53 && x == std::trunc(x); };
  double common = a.denominator < 0 ? -1 : 1;
  if (is_whole(a.numerator) && is_whole(a.denominator)) {
    common *=
        static_cast<double>(std::gcd(static_cast<std::int64_t>(a.numerator), static_cast<std::int64_t>(a.denominator)));
  } else if (std::abs(a.numerator) == std::abs(a.denominator) && std::isnormal(a.numerator)) {
    common = a.denominator;
  }
  a.numerator /= common;
  a.denominator /= common;
  return a;
}

namespace {

Term negated(Term term) {
  term.numerator = -term.numerator;
  return term;
}

Term sum_of_terms(const Term& a, const Term& b) {
  if (a.is_number() && b.is_number()) {
    return product_of({a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator}, {});
  }
  Factor sum{.kind = Factor::Role::sum, .shape = a.shape()};
  broadcast_into(sum.shape, b.shape());
  // −a + b reads better as b − a.
  const bool swaps = a.numerator < 0 && 0 < b.numerator;
  for (const Term* part : swaps ? std::array{&b, &a} : std::array{&a, &b}) {
    const Factor* inner = part->sole_factor();
    if (inner != nullptr && inner->kind == Factor::Role::sum && part->numerator == part->denominator) {
      sum.operands.insert(sum.operands.end(), inner->operands.begin(), inner->operands.end());
    } else if (!part->is_number() || part->numerator != 0) {
      sum.operands.push_back(*part);
    }
  }
  return sum.operands.size() == 1 ? sum.operands[0] : term_from(std::move(sum));
}

Term pointwise_call(const Node& node, std::vector<Term> operands) {
  Shape shape;
  for (const Term& operand : operands) broadcast_into(shape, operand.shape());
  return term_from({.kind = Factor::Role::op, .shape = shape, .operands = std::move(operands), .node = &node});
}

/// An op that needs its operands at their full shapes. The first `linear` of them give up their coefficients.
Term shaped_call(const Node& node, std::vector<Term> operands, std::size_t linear) {
  if (node.op->view != nullptr && operands[0].is_number()) return operands[0];
  Term coefficient;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i < linear) coefficient = product_of(coefficient, extract_coefficient(operands[i]));
    operands[i] = filled_out(operands[i], node.inputs()[i]->shape);
  }
  const Factor* inner = operands[0].sole_factor();
  const auto is_transpose = [](const Node* op) { return op != nullptr && op->op->notation.form == Form::transpose; };
  if (is_transpose(&node) && inner != nullptr && is_transpose(inner->node))
    return product_of(coefficient, inner->operands[0]);
  // (Aᵀ B)ᵀ = Bᵀ A
  if (is_transpose(&node) && inner != nullptr && inner->node != nullptr &&
      inner->node->op->notation.form == Form::matrix_product) {
    if (const Factor* left = inner->operands[0].sole_factor(); left != nullptr && is_transpose(left->node)) {
      Factor right{.kind = Factor::Role::op,
                   .shape = inner->operands[1].shape(),
                   .operands = {inner->operands[1]},
                   .node = &node};
      right.shape.set(-1, inner->operands[1].shape()[-2]);
      right.shape.set(-2, inner->operands[1].shape()[-1]);
      const Factor* flipped = inner->operands[1].sole_factor();
      const Term first =
          flipped != nullptr && is_transpose(flipped->node) ? flipped->operands[0] : term_from(std::move(right));
      return product_of(coefficient, term_from({.kind = Factor::Role::op,
                                                .shape = node.shape,
                                                .operands = {first, left->operands[0]},
                                                .node = inner->node}));
    }
  }
  return product_of(
      coefficient,
      term_from({.kind = Factor::Role::op, .shape = node.shape, .operands = std::move(operands), .node = &node}));
}

}  // namespace

Shape Term::shape() const {
  Shape joint;
  for (const Factors* list : {&factors, &divisors}) {
    for (const auto& factor : *list) broadcast_into(joint, factor->shape);
  }
  return joint;
}

std::size_t Term::length() const {
  std::size_t total = 0;
  for (const Factors* list : {&factors, &divisors}) {
    for (const auto& factor : *list) total += factor->length;
  }
  return total;
}

Term symbol_term(std::size_t symbol, const Shape& shape) {
  return term_from({.kind = Factor::Role::symbol, .shape = shape, .symbol = symbol});
}

void for_each_symbol(const Term& term, const std::function<void(std::size_t)>& visit) {
  for (const Factors* list : {&term.factors, &term.divisors}) {
    for (const auto& factor : *list) {
      if (factor->kind == Factor::Role::symbol) visit(factor->symbol);
      for (const Term& operand : factor->operands) for_each_symbol(operand, visit);
    }
  }
}

Term filled_out(Term term, const Shape& shape) {
  if (term.shape() == shape) return term;
  const Term coefficient = extract_coefficient(term);
  return product_of(coefficient,
                    term_from({.kind = Factor::Role::broadcast, .shape = shape, .operands = {std::move(term)}}));
}

Term applied(const Node& node, std::vector<Term> operands) {
  switch (node.op->notation.form) {
    case Form::identity:
    case Form::broadcast:
      return operands[0];
    case Form::negation:
      return negated(operands[0]);
    case Form::sum:
      return sum_of_terms(operands[0], operands[1]);
    case Form::difference:
      return sum_of_terms(operands[0], negated(operands[1]));
    case Form::product:
      return product_of(operands[0], operands[1]);
    case Form::quotient:
      return product_of(operands[0], reciprocal(operands[1]));
    case Form::matrix_product:
      return shaped_call(node, std::move(operands), 2);
    case Form::transpose:
    case Form::summation:
    case Form::linear:
      return shaped_call(node, std::move(operands), 1);
    default:
      return is_pointwise(*node.op) ? pointwise_call(node, std::move(operands))
                                    : shaped_call(node, std::move(operands), 0);
  }
}

}  // namespace pullback::detail
