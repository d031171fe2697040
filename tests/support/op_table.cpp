#include "support/op_table.hpp"

#include <cmath>
#include <random>

namespace pullback::test {
namespace {

double probe_weight(std::size_t i) { return static_cast<double>(i * 37 % 16) / 8 - 0.9375; }

Tensor with_gaps(const Tensor& x) {
  if (x.rank() == 0) return x;
  std::vector<std::int64_t> reversed;
  for (std::int64_t axis = x.rank(); axis-- > 0;) reversed.push_back(axis);
  const Tensor flipped = permute(x, reversed);
  const Tensor doubled = take(flipped, (arange(2 * flipped.shape()[-1]) / 2).to(i64), -1);
  return permute(slice(doubled, -1, 0, doubled.shape()[-1], 2), reversed);
}

}  // namespace

Arrays OpCase::inputs(bool empty) const {
  std::mt19937_64 random(1);
  Arrays arrays;
  for (Shape shape : shapes) {
    for (std::size_t axis = 0; empty && axis < shape.size(); ++axis) {
      if (shape[axis] == any) shape.set(axis, 0);
    }
    arrays.push_back(tabulate(shape, [&](const Position&) {
      return static_cast<float>(std::lerp(range[0], range[1], static_cast<double>(random() >> 11) * 0x1p-53));
    }));
  }
  return arrays;
}

OpCase by_elements(std::string name, std::vector<Shape> shapes, std::function<Tensor(const Tensors&)> apply,
                   const Shape& result, const std::function<double(const Arrays&, P)>& element) {
  return {std::move(name), std::move(shapes), std::move(apply), [=](const Arrays& x) {
            Shape shape;
            for (const N extent : result) shape.push_back(extent == any ? x[0].extent(0) : extent);
            return tabulate(shape, [&](P i) { return element(x, i); });
          }};
}

const OpTable& op_table() {
  static const OpTable table = [] {
    OpTable rows;
    add_pointwise_cases(rows);
    add_reduction_cases(rows);
    add_shape_cases(rows);
    add_product_cases(rows);
    add_window_cases(rows);
    add_matrix_cases(rows);
    add_sparse_cases(rows);
    add_arranging_cases(rows);
    add_signal_cases(rows);
    add_control_cases(rows);
    return rows;
  }();
  return table;
}

Tensors constants_of(const Arrays& arrays, DType dtype) {
  Tensors tensors;
  for (const Array& array : arrays) tensors.push_back(tensor_of(array, dtype));
  return tensors;
}

Tensors variables_of(const Arrays& arrays, DType dtype, bool strided) {
  Tensors variables;
  for (const Array& array : arrays) {
    const Tensor x = variable(tensor_of(array, dtype), std::string(1, static_cast<char>('a' + variables.size())));
    variables.push_back(strided ? with_gaps(x) : x);
  }
  return variables;
}

Tensor probe(const Tensor& y) {
  Values weights(static_cast<std::size_t>(y.size()));
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = probe_weight(i);
  return sum(tensor(weights, y.shape()).to(is_float(y.dtype()) ? y.dtype() : f64).named("w") * y + square(y) / 2);
}

double probe(const Array& y) {
  double total = 0;
  for (std::size_t i = 0; i < y.values.size(); ++i) total += (probe_weight(i) + y.values[i] / 2) * y.values[i];
  return total;
}

INSTANTIATE_TEST_SUITE_P(, EveryOp, testing::ValuesIn(op_table()), [](const auto& row) { return row.param.name; });

}  // namespace pullback::test
