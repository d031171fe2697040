// Matrices of doubles that are changed in place, and the steps that factorisations are made of.
#pragma once

#include "kernels/matmul.hpp"
#include "kernels/memory_pool.hpp"

namespace pullback::kernels {

/// Part of a row-major array.
struct Dense {
  double& operator()(std::int64_t row, std::int64_t column) const { return data[row * stride + column]; }
  Dense block(std::int64_t row, std::int64_t column, std::int64_t height, std::int64_t width) const {
    return {data + row * stride + column, height, width, stride};
  }
  Matrix<double> view() const { return {data, stride, 1}; }
  Matrix<double> transposed() const { return {data, 1, stride}; }

  double* data;
  std::int64_t rows, columns, stride;
};

/// One with an array of its own, which starts unset.
class OwnDense : Scratch<double>, public Dense {
 public:
  OwnDense(std::int64_t height, std::int64_t width)
      : Scratch<double>(height * width), Dense{Scratch<double>::data(), height, width, width} {}
  using Dense::data;
};

void copy(Matrix<double> from, const Dense& to);

/// row ← (row − Σ factors[0, k] · others[k]) / divisor, for k below `count`. The others lie `stride` apart.
void eliminate(double* row, std::int64_t width, Matrix<double> factors, std::int64_t count, const double* others,
               std::int64_t stride, double divisor = 1);

/// c ← c − a b
void subtract_product(const Dense& c, Matrix<double> a, Matrix<double> b, std::int64_t depth);

/// One triangle of a square matrix. Nothing reads the other.
struct Triangular {
  Triangular transposed() const { return {elements.transposed(), !is_upper, has_unit_diagonal}; }

  Matrix<double> elements;
  bool is_upper;
  bool has_unit_diagonal = false;
};

/// b ← a⁻¹ b
void substitute(const Triangular& a, const Dense& b);

}  // namespace pullback::kernels
