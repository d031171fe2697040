// A plain array of doubles, in which tests write their formulas without the library's help.
#pragma once

#include <functional>
#include <pullback/pullback.hpp>
#include <vector>

namespace pullback::test {

using Position = std::vector<std::int64_t>;

struct Array {
  Shape shape;
  std::vector<double> values;

  /// Broadcasts: leading indices may be extra, and an axis of extent 1 takes any index.
  double operator[](const Position& position) const;

  template <class... Indices>
  double operator()(Indices... indices) const {
    return (*this)[{static_cast<std::int64_t>(indices)...}];
  }

  std::int64_t extent(int axis) const { return shape[axis]; }
};

using Arrays = std::vector<Array>;

inline Array array_of(const Tensor& tensor) { return {tensor.shape(), tensor.to_vector<double>()}; }
inline Tensor tensor_of(const Array& array, DType dtype = f64) { return tensor(array.values, array.shape).to(dtype); }

Array tabulate(const Shape& shape, const std::function<double(const Position&)>& element);

/// Σ term(k) for k in [0, count).
double sum_of(std::int64_t count, const std::function<double(std::int64_t)>& term);

/// The derivative of `function` at 0, by five-point central differences.
double central_difference(const std::function<double(double)>& function, double step = 1e-4);

}  // namespace pullback::test
