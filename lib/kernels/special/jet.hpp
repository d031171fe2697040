// A number with its mixed derivatives in a few directions, for kernels that differentiate their own series.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <type_traits>

namespace pullback::kernels {

/// A hyper-dual number. Term i is the derivative taken once in each direction whose bit is set in i. Two directions may
/// be the same variable, which gives its second derivative. `Number` is a double, or an array on a device.
template <class Number, std::size_t directions>
struct Jet {
  static constexpr unsigned size = 1U << directions;

  /// The derivative in all the directions.
  const Number& highest() const { return terms.back(); }

  friend Jet operator+(Jet a, const Jet& b) {
    for (unsigned i = 0; i < size; ++i) a.terms[i] = a.terms[i] + b.terms[i];
    return a;
  }

  friend Jet operator-(Jet a, const Jet& b) {
    for (unsigned i = 0; i < size; ++i) a.terms[i] = a.terms[i] - b.terms[i];
    return a;
  }

  friend Jet operator+(Jet a, const Number& constant) {
    a.terms[0] = a.terms[0] + constant;
    return a;
  }

  friend Jet operator-(Jet a, const Number& constant) {
    a.terms[0] = a.terms[0] - constant;
    return a;
  }

  friend Jet operator*(Jet a, const Number& constant) {
    for (Number& term : a.terms) term = term * constant;
    return a;
  }

  /// By Leibniz's rule: each way to share the directions of a term between the two factors.
  friend Jet operator*(const Jet& a, const Jet& b) {
    Jet product = b * a.terms[0];
    for (unsigned all = 1; all < size; ++all) {
      for (unsigned some = all; some != 0; some = (some - 1) & all)
        product.terms[all] = product.terms[all] + a.terms[some] * b.terms[all ^ some];
    }
    return product;
  }

  /// Solves that rule for one factor, term by term.
  friend Jet operator/(Jet a, const Jet& b) {
    for (unsigned all = 0; all < size; ++all) {
      for (unsigned some = all; some != 0; some = (some - 1) & all)
        a.terms[all] = a.terms[all] - b.terms[some] * a.terms[all ^ some];
      a.terms[all] = a.terms[all] / b.terms[0];
    }
    return a;
  }

  std::array<Number, size> terms;
};

/// f / f₀ from the derivatives of log f. It uses f′ = f (log f)′ in each term's first direction.
template <class Number, std::size_t directions>
Jet<Number, directions> from_logarithm(const Jet<Number, directions>& logarithm, const Number& one) {
  Jet<Number, directions> ratio = logarithm;
  ratio.terms[0] = one;
  for (unsigned all = 1; all < ratio.size; ++all) {
    const unsigned others = all & (all - 1);
    for (unsigned some = others; some != 0; some = (some - 1) & others)
      ratio.terms[all] = ratio.terms[all] + ratio.terms[some] * logarithm.terms[all ^ some];
  }
  return ratio;
}

/// Calls `body` with a count of directions from 0 to 3, as a constant.
template <class Body>
auto with_directions(int count, const Body& body) {
  if (count == 0) return body(std::integral_constant<std::size_t, 0>());
  if (count == 1) return body(std::integral_constant<std::size_t, 1>());
  if (count == 2) return body(std::integral_constant<std::size_t, 2>());
  return body(std::integral_constant<std::size_t, 3>());
}

}  // namespace pullback::kernels
