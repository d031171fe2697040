// The rows of the op table at zeros, infinities and NaN, for tests that hold another form of an op to its kernel.
#pragma once

#include <random>

#include "support/op_table.hpp"

namespace pullback::test {

/// With f32 inputs. The first trials replace one element of each input, and the later ones about half of them, so that
/// special values meet one another. A convolution's weights are left alone: whether the zeros of its padding and
/// between its strides meet a weight that is not finite depends on the algorithm.
inline std::vector<Tensors> trials_at_special_values(const OpCase& row) {
  const std::array values{0.0, -0.0, 1.0, -1.0, infinity, -infinity, not_a_number};
  std::mt19937_64 random(1);
  std::vector<Tensors> trials;
  for (std::size_t trial = 0; trial < 3 * values.size(); ++trial) {
    Tensors& inputs = trials.emplace_back();
    for (Array& array : row.inputs()) {
      const bool is_weight = row.name.starts_with("conv") && !inputs.empty();
      const bool is_dense = trial >= 2 * values.size();
      if (!is_weight) array.values[random() % array.values.size()] = values[trial % values.size()];
      for (double& value : array.values) {
        if (!is_weight && is_dense && random() % 2 == 0) value = values[random() % values.size()];
      }
      inputs.push_back(variable(tensor_of(array, f32)));
    }
  }
  return trials;
}

/// The value, the gradients of a loss, and those of a loss that selects only the finite results.
inline Tensors value_and_gradients(const OpCase& row, const Tensors& x) {
  Tensors results{row.apply(x)};
  if (!results[0].tracked()) return results;
  const Tensor y = is_half(results[0].dtype()) ? results[0].to(f32) : results[0];
  for (const Tensor& counted : {y, where(abs(y) < infinity, y, 0)}) {
    for (const Tensor& gradient : grad(probe(counted), x)) results.push_back(gradient);
  }
  return results;
}

/// As `near`, but an infinity matches NaN: where infinite terms are summed, their order decides between the two.
inline testing::AssertionResult near_in_any_order(const Tensor& found, const Tensor& expected, double tolerance) {
  const Tensor may_differ = (isnan(found) & isinf(expected)) | (isinf(found) & isnan(expected));
  return near(where(may_differ, expected, found), expected, tolerance);
}

}  // namespace pullback::test
