// Most are of 2 by 2 matrices, whose solutions and factors have closed forms.
#include <cmath>

#include "support/op_table.hpp"

namespace pullback::test {
namespace {

using Square = std::array<std::array<double, 2>, 2>;

/// Its rows must be swapped.
Tensor regular(const Tensor& x) { return x + 5 * (1 - eye(2, i64)); }
Square regular(const Array& x, N n) { return {{{x(n, 0, 0), x(n, 0, 1) + 5}, {x(n, 1, 0) + 5, x(n, 1, 1)}}}; }

/// Its eigenvalues lie apart, and each vector's largest element is on the diagonal.
Tensor definite(const Tensor& x) { return x + transpose(x) + tensor({9, 0, 0, 20}, {2, 2}); }
Square definite(const Array& x, N n) {
  const double corner = x(n, 0, 1) + x(n, 1, 0);
  return {{{2 * x(n, 0, 0) + 9, corner}, {corner, 2 * x(n, 1, 1) + 20}}};
}

double determinant_of(const Square& a) { return a[0][0] * a[1][1] - a[0][1] * a[1][0]; }
double inverse_of(const Square& a, N i, N j) { return (i == j ? a[1 - i][1 - j] : -a[i][j]) / determinant_of(a); }
double solution_of(const Square& a, const Array& b, N i, N j) {
  return inverse_of(a, i, 0) * b(0, j) + inverse_of(a, i, 1) * b(1, j);
}

/// Of a symmetric matrix: the rising values in row 2, and above them their vectors.
double eigensystem_of(const Square& a, N i, N j) {
  const double half_gap = (a[1][1] - a[0][0]) / 2, angle = std::atan2(a[0][1], half_gap) / 2;
  if (i == 2) return a[0][0] + half_gap + (j == 0 ? -1 : 1) * std::hypot(half_gap, a[0][1]);
  return i == j ? std::cos(angle) : i == 0 ? std::sin(angle) : -std::sin(angle);
}

void add_systems(OpTable& table) {
  table.push_back(by_elements(
      "solve", {{any, 2, 2}, {2, 3}}, [](const Tensors& x) { return solve(regular(x[0]), x[1]); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double { return solution_of(regular(x[0], i[0]), x[1], i[1], i[2]); }));
  table.push_back(by_elements(
      "inv", {{any, 2, 2}}, [](const Tensors& x) { return inv(regular(x[0])); }, {any, 2, 2},
      [](const Arrays& x, P i) -> double { return inverse_of(regular(x[0], i[0]), i[1], i[2]); }));
  table.push_back(by_elements(
      "triangular", {{any, 2, 2}, {2, 3}},
      [](const Tensors& x) { return solve_triangular(definite(x[0]), x[1], Triangle::upper); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double {
        Square a = definite(x[0], i[0]);
        a[1][0] = 0;
        return solution_of(a, x[1], i[1], i[2]);
      }));
  table.push_back(by_elements(
      "triangular_unit", {{any, 2, 2}, {2, 3}},
      [](const Tensors& x) { return solve_triangular(x[0], x[1], Triangle::lower, true); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double {
        return x[1](i[1], i[2]) - (i[1] == 1 ? x[0](i[0], 1, 0) * x[1](0, i[2]) : 0);
      }));
  table.push_back(by_elements(
      "cholesky", {{any, 2, 2}}, [](const Tensors& x) { return cholesky(definite(x[0])); }, {any, 2, 2},
      [](const Arrays& x, P i) -> double {
        const Square a = definite(x[0], i[0]);
        return i[2] == 0 ? a[i[1]][0] / std::sqrt(a[0][0]) : i[1] == 0 ? 0 : std::sqrt(determinant_of(a) / a[0][0]);
      }));
  table.push_back(by_elements(
      "cholesky_solve", {{any, 2, 2}, {2, 3}},
      [](const Tensors& x) { return cholesky_solve(x[1], cholesky(definite(x[0]))); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double { return solution_of(definite(x[0], i[0]), x[1], i[1], i[2]); }));
  table.push_back(by_elements(
      "det", {{any, 2, 2}}, [](const Tensors& x) { return det(regular(x[0])) / 25; }, {any},
      [](const Arrays& x, P i) -> double { return determinant_of(regular(x[0], i[0])) / 25; }));
  table.push_back(by_elements(
      "slogdet", {{any, 2, 2}},
      [](const Tensors& x) {
        const auto [signs, logs] = slogdet(regular(x[0]));
        return signs * logs;
      },
      {any}, [](const Arrays& x, P i) -> double { return -std::log(-determinant_of(regular(x[0], i[0]))); }));
  table.push_back(by_elements(
      "qr", {{any, 2, 2}},
      [](const Tensors& x) {
        const auto [q, r] = qr(definite(x[0]));
        return select(q, -1, 0) + select(r, -2, 0) / 9;
      },
      {any, 2},
      [](const Arrays& x, P i) -> double {
        const Square a = definite(x[0], i[0]);
        return -(a[i[1]][0] + (a[0][0] * a[0][i[1]] + a[1][0] * a[1][i[1]]) / 9) / std::hypot(a[0][0], a[1][0]);
      }));
  table.push_back(by_elements(
      "lstsq", {{any, 2, 2}, {2, 3}}, [](const Tensors& x) { return lstsq(regular(x[0]), x[1]); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double { return solution_of(regular(x[0], i[0]), x[1], i[1], i[2]); }));
  table.push_back(by_elements(
      "eigh", {{any, 2, 2}},
      [](const Tensors& x) {
        const auto [values, vectors] = eigh(definite(x[0]));
        return concat({vectors, unsqueeze(values, 1)}, 1);
      },
      {any, 3, 2}, [](const Arrays& x, P i) -> double { return eigensystem_of(definite(x[0], i[0]), i[1], i[2]); }));
  table.push_back(by_elements(
      "svd", {{any, 2, 2}},
      [](const Tensors& x) {
        const auto [u, s, vh] = svd(definite(x[0]));
        return concat({(u + transpose(vh)) / 2, unsqueeze(s, 1)}, 1);
      },
      {any, 3, 2},
      [](const Arrays& x, P i) -> double { return eigensystem_of(definite(x[0], i[0]), i[1], 1 - i[2]); }));
}

}  // namespace

void add_matrix_cases(OpTable& table) {
  add_systems(table);
  table.push_back(by_elements(
      "diagonal", {{any, 3, 4}}, [](const Tensors& x) { return diagonal(x[0], -1); }, {any, 2},
      [](const Arrays& x, P i) -> double { return x[0](i[0], i[1] + 1, i[1]); }));
  table.push_back(by_elements(
      "trace", {{any, 2, 3}}, [](const Tensors& x) { return trace(x[0], 1); }, {any},
      [](const Arrays& x, P i) -> double { return x[0](i[0], 0, 1) + x[0](i[0], 1, 2); }));
  table.push_back(by_elements(
      "diag", {{3}}, [](const Tensors& x) { return diag(x[0], -1); }, {4, 4},
      [](const Arrays& x, P i) -> double { return i[0] == i[1] + 1 ? x[0](i[1]) : 0; }));
  table.push_back(by_elements(
      "tril", {{any, 2, 3}}, [](const Tensors& x) { return tril(x[0]) + 2 * triu(x[0], 2); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double {
        return x[0][i] * (i[2] <= i[1] ? 1 : i[2] >= i[1] + 2 ? 2 : 0);
      }));
  table.push_back(by_elements(
      "outer", {{any}, {3}}, [](const Tensors& x) { return outer(x[0], x[1]); }, {any, 3},
      [](const Arrays& x, P i) -> double { return x[0](i[0]) * x[1](i[1]); }));
  table.push_back(by_elements(
      "cross", {{any, 3}, {3}}, [](const Tensors& x) { return cross(x[0], x[1]); }, {any, 3},
      [](const Arrays& x, P i) -> double {
        const N j = (i[1] + 1) % 3, k = (i[1] + 2) % 3;
        return x[0](i[0], j) * x[1](k) - x[0](i[0], k) * x[1](j);
      }));
  table.push_back(by_elements(
      "cdist", {{any, 2, 2}, {3, 2}}, [](const Tensors& x) { return cdist(x[0], x[1]); }, {any, 2, 3},
      [](const Arrays& x, P i) -> double {
        return std::hypot(x[0](i[0], i[1], 0) - x[1](i[2], 0), x[0](i[0], i[1], 1) - x[1](i[2], 1));
      }));
  table.push_back(by_elements(
      "vector_norm", {{any, 2}}, [](const Tensors& x) { return vector_norm(x[0], 3, 1); }, {any},
      [](const Arrays& x, P i) -> double {
        return std::cbrt(std::pow(std::abs(x[0](i[0], 0)), 3) + std::pow(std::abs(x[0](i[0], 1)), 3));
      }));
}

}  // namespace pullback::test
