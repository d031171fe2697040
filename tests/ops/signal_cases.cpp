#include <complex>
#include <numbers>

#include "support/op_table.hpp"

namespace pullback::test {

namespace {

using Point = std::complex<double>;

/// Σ term(j) · exp(2πi · sign · jk / n), for j below `count`.
Point wave_sum(N count, N sign_times_k, N n, const std::function<Point(N)>& term) {
  Point total;
  for (N j = 0; j < count; ++j)
    total += term(j) *
             std::polar(1.0, 2 * std::numbers::pi * static_cast<double>(j * sign_times_k) / static_cast<double>(n));
  return total;
}

double part_of(const Point& z, N part) { return part == 0 ? z.real() : z.imag(); }
Tensor both_parts(const Complex& z) { return stack({z.re, z.im}, -1); }

}  // namespace

void add_signal_cases(OpTable& table) {
  table.push_back(by_elements(
      "ifft_of_columns", {{3, 2}, {3, 2}},
      [](const Tensors& x) {
        return both_parts(ifft({x[0], x[1]}, {.length = 4, .axis = 0}));
      },
      {4, 2, 2},
      [](const Arrays& x, P i) {
        return part_of(wave_sum(3, i[0], 4, [&](N j) { return Point(x[0](j, i[1]), x[1](j, i[1])); }), i[2]) / 4;
      }));
  table.push_back(by_elements(
      "rfft", {{any, 6}}, [](const Tensors& x) { return both_parts(rfft(x[0], {.norm = FftNorm::ortho})); },
      {any, 4, 2},
      [](const Arrays& x, P i) {
        return part_of(wave_sum(6, -i[1], 6, [&](N j) { return x[0](i[0], j); }), i[2]) / std::sqrt(6);
      }));
}

}  // namespace pullback::test
