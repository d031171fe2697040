// Values and derivatives of every row of the op table.
#include "support/op_table.hpp"

#include "support/machine.hpp"

namespace pullback::test {
namespace {

double rounding_of(DType dtype) { return dtype == f32 ? 2e-5 : 1e-13; }

/// Of the finite differences, or of f32.
double slope_tolerance(DType dtype) { return dtype == f32 ? 1e-4 : 1e-8; }

void expect_value(const OpCase& row, const Arrays& arrays, const Tensors& inputs) {
  const Tensor result = row.apply(inputs);
  if (is_float(result.dtype())) {
    EXPECT_EQ(result.dtype(), inputs[0].dtype());
  }
  EXPECT_TRUE(near(result, tensor_of(row.formula(arrays)), rounding_of(inputs[0].dtype())));
}

/// All inputs' gradients in one vector, so that each is judged at the scale of the largest.
Tensor joined(const Tensors& tensors) {
  Tensors flat;
  for (const Tensor& tensor : tensors) flat.push_back(reshape(tensor, {tensor.size()}));
  return concat(flat, 0);
}

Tensor engine_gradient(const OpCase& row, const Tensors& inputs) {
  const Tensors gradients = grad(probe(row.apply(inputs)), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(gradients[i].shape(), inputs[i].shape());
    EXPECT_EQ(gradients[i].dtype(), inputs[i].dtype());
  }
  return joined(gradients);
}

/// The derivative of `function` by each element of each array in turn.
Values differences(const std::function<double(const Arrays&)>& function, Arrays arrays) {
  Values slopes;
  for (Array& array : arrays) {
    for (double& value : array.values) {
      const double centre = value;
      slopes.push_back(central_difference([&](double shift) {
        value = centre + shift;
        return function(arrays);
      }));
      value = centre;
    }
  }
  return slopes;
}

bool is_differentiable(const OpCase& row) { return row.apply(variables_of(row.inputs(), f64)).tracked(); }

TEST_P(EveryOp, HasTheValueOfItsFormula) {
  const OpCase& row = GetParam();
  const Arrays arrays = row.inputs();
  on_every_simd_target([&] {
    for (const DType dtype : {f32, f64}) {
      for (const bool strided : {false, true}) expect_value(row, arrays, variables_of(arrays, dtype, strided));
    }
  });
}

TEST_P(EveryOp, ReadsBroadcastViews) {
  for (const DType dtype : {f32, f64}) {
    Tensors views;
    Arrays arrays;
    for (const Tensor& x : variables_of(GetParam().inputs(), dtype)) {
      views.push_back(x.rank() == 0 ? x : broadcast_to(slice(x, 0, 0, 1), x.shape()));
      arrays.push_back(array_of(views.back()));
    }
    expect_value(GetParam(), arrays, views);
  }
}

TEST_P(EveryOp, HasTheSlopesOfItsFormula) {
  const OpCase& row = GetParam();
  for (const bool empty : {false, true}) {
    if (empty && !row.takes_empty) continue;
    const Arrays arrays = row.inputs(empty);
    expect_value(row, arrays, variables_of(arrays, f64));
    if (!is_differentiable(row)) continue;
    const Values expected = differences([&](const Arrays& x) { return probe(row.formula(x)); }, arrays);
    on_every_simd_target([&] {
      for (const DType dtype : {f32, f64}) {
        for (const bool strided : {false, true}) {
          EXPECT_TRUE(
              near(engine_gradient(row, variables_of(arrays, dtype, strided)), expected, slope_tolerance(dtype)));
        }
      }
      const Tensors x = variables_of(arrays, f64);
      const Gradients gradients = probe(row.apply(x)).backward();
      Tensors found;
      for (const Tensor& input : x) found.push_back(gradients[input]);
      EXPECT_TRUE(near(joined(found), expected, slope_tolerance(f64)));
    });
  }
}

// The first derivative is held to the formula above, so its own differences are a fair reference.
TEST_P(EveryOp, HasSecondDerivatives) {
  const OpCase& row = GetParam();
  const Arrays arrays = row.inputs();
  if (!is_differentiable(row)) {
    const Tensors x = variables_of(arrays, f64);
    EXPECT_REFUSED(grad(probe(row.apply(x)), x), "is not tracked");
    return;
  }
  const Values expected =
      differences([&](const Arrays& x) { return probe(engine_gradient(row, variables_of(x, f64))).item(); }, arrays);
  for (const DType dtype : {f32, f64}) {
    for (const bool strided : {false, true}) {
      const Tensors x = variables_of(arrays, dtype, strided);
      EXPECT_TRUE(near(joined(grad(probe(engine_gradient(row, x)), x)), expected, slope_tolerance(dtype)));
    }
  }
}

// The other tests of a row hold the same values in f32 to its formula.
TEST_P(EveryOp, TakesHalvesAsTheirValuesInF32) {
  for (const DType dtype : {bf16, f16}) {
    const Tensors halves = variables_of(GetParam().inputs(), dtype, true);
    Tensors wide;
    for (const Tensor& x : halves) wide.push_back(variable(x.to(f32)));
    const Tensor found = GetParam().apply(halves), expected = GetParam().apply(wide);
    EXPECT_TRUE(found.dtype() == expected.dtype() || found.dtype() == dtype);
    EXPECT_TRUE(near(found, expected, rounding_of(f32)));
    if (!expected.tracked()) continue;
    const Tensor slopes = joined(grad(probe(found.to(f32)), halves));
    EXPECT_EQ(slopes.dtype(), f32);
    EXPECT_TRUE(near(slopes, engine_gradient(GetParam(), wide), rounding_of(f32)));
  }
}

TEST_P(EveryOp, KeepsWeakFloatsWeak) {
  Tensors weak;
  for (const Array& array : GetParam().inputs()) weak.push_back(round(tensor_of(array) * 0x1p40).to(i64) / 0x1p40);
  const bool names_a_dtype = GetParam().name == "to_f64" || GetParam().name == "one_hot";
  EXPECT_EQ((GetParam().apply(weak) * ones({})).dtype(), names_a_dtype ? f64 : f32);
}

}  // namespace
}  // namespace pullback::test
