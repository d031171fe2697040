// Forward mode and batching of every row of the op table.
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

/// The row as a function of one of its inputs.
auto with_input(const OpCase& row, Tensors inputs, std::size_t i) {
  return [&row, inputs = std::move(inputs), i](const Tensor& x) {
    Tensors all = inputs;
    all[i] = x;
    return row.apply(all);
  };
}

TEST_P(EveryOp, HasTheTangentsOfItsFormula) {
  const OpCase& row = GetParam();
  const Arrays arrays = row.inputs();
  if (!row.apply(variables_of(arrays, f64)).tracked()) return;
  Rng rng{1};
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Array v = array_of(randn(arrays[i].shape, rng, f64));
    const double expected = central_difference(
        [&](double shift) {
          Arrays moved = arrays;
          for (std::size_t k = 0; k < v.values.size(); ++k) moved[i].values[k] += shift * v.values[k];
          return probe(row.formula(moved));
        },
        1e-5);
    for (const DType dtype : {f32, f64}) {
      for (const bool strided : {false, true}) {
        const Tensors x = variables_of(arrays, dtype, strided);
        const auto function = with_input(row, x, i);
        const auto [y, tangent] = jvp(function, x[i], tensor_of(v));
        ASSERT_EQ(tangent.shape(), y.shape());
        ASSERT_EQ(tangent.dtype(), y.dtype());
        const Tensor weights = grad([](const Tensor& value) { return probe(value); })(y);
        EXPECT_NEAR(sum(weights * tangent).item(), expected,
                    (dtype == f32 ? 1e-4 : 1e-7) * (1 + sum(abs(weights * tangent)).item()))
            << "input " << i;
      }
    }
  }
}

/// Three samples of an input, which stay within the row's domain.
Tensor three_of(const Tensor& x) { return stack({x, x * 0.96875, x * 0.9375}); }

Tensor sample_of(const Tensor& batch, int i) {
  const Shape shape = batch.shape();
  return reshape(slice(batch, 0, i, i + 1), std::vector(shape.begin() + 1, shape.end()));
}

TEST_P(EveryOp, InBatchedSamplesIsAsInEachAlone) {
  const OpCase& row = GetParam();
  const Tensors given = variables_of(row.inputs(), f64);
  // The first input differs from sample to sample. Any others are shared, and then they differ too.
  for (const std::size_t varying : {std::size_t{1}, given.size()}) {
    const auto loss_of = [&](std::size_t sample) {
      Tensors x = given;
      for (std::size_t i = 0; i < varying && i < x.size(); ++i)
        x[i] = x[i] * full({}, 1 - 0.01 * static_cast<double>(sample), f64);
      return probe(row.apply(x).to(f64));
    };
    const Evaluation found = sum_gradients(8, loss_of);
    Gradients expected;
    for (const Gradients& one : per_sample_gradients(8, loss_of)) expected += one;
    Tensor loss = loss_of(0);
    for (std::size_t sample = 1; sample < 8; ++sample) loss += loss_of(sample);
    EXPECT_TRUE(near(found.loss, reshape(loss, {}), 1e-11));
    ASSERT_EQ(found.size(), expected.size());
    for (const Tensor& x : given) {
      if (!expected.contains(x)) continue;
      EXPECT_TRUE(near(found[x], expected[x], 1e-11));
    }
    if (given.size() == 1) break;
  }
}

// Each choice of inputs is batched in turn. The gradients put the op's adjoints in a batch too.
TEST_P(EveryOp, InABatchIsAsInALoop) {
  const OpCase& row = GetParam();
  if (row.name.starts_with("dropout")) {
    EXPECT_TRUE(near(vmap([&](const Tensor& x) { return row.apply({x}); })(ones({2, any, 3, 4})),
                     broadcast_to(row.apply({ones({any, 3, 4})}), {2, any, 3, 4}), 0));
    return;
  }
  for (const bool empty : {false, true}) {
    if (empty && !row.takes_empty) continue;
    const Tensors fixed = constants_of(row.inputs(empty));
    const bool has_slopes = row.apply(variables_of(row.inputs(empty), f64)).tracked();
    const auto with_gradients = [&](const Tensors& x) {
      Tensors results{row.apply(x)};
      for (std::size_t i = 0; has_slopes && i < x.size(); ++i)
        results.push_back(grad([&](const Tensor& one) { return probe(with_input(row, x, i)(one)); })(x[i]));
      return results;
    };
    for (unsigned chosen = 1; chosen < 1U << fixed.size(); ++chosen) {
      // They go in as one joined vector, since their number is known only now.
      Tensors flat;
      for (const Tensor& x : fixed) flat.push_back(reshape(three_of(x), {3, x.size()}));
      const auto of_one = [&](const Tensor& joined) {
        Tensors x = fixed;
        for (std::int64_t i = 0, begin = 0; Tensor & input : x) {
          if ((chosen >> i++ & 1U) != 0) input = reshape(narrow(joined, 0, begin, input.size()), input.shape());
          begin += input.size();
        }
        return with_gradients(x);
      };
      const Tensor batch = concat(flat, 1);
      const Tensors found = vmap(of_one)(batch);
      for (int sample = 0; sample < 3; ++sample) {
        const Tensors expected = of_one(sample_of(batch, sample));
        for (std::size_t r = 0; r < expected.size(); ++r) {
          ASSERT_EQ(found[r].dtype(), expected[r].dtype());
          EXPECT_TRUE(near(sample_of(found[r], sample), expected[r], 1e-12)) << "inputs " << chosen << ", result " << r;
        }
      }
    }
  }
}

// Only the seeds are batched here, forward for the tall Jacobian and backward for the wide one.
TEST_P(EveryOp, HasAJacobianThatIsItsGradientsRowByRow) {
  const OpCase& row = GetParam();
  const Tensors x = variables_of(row.inputs(), f64);
  const Tensor y = row.apply(x);
  if (!y.tracked()) return;
  Rng rng{2};
  for (const Tensor& input : x) {
    for (const std::int64_t rows : {std::int64_t{2}, input.size() + 1}) {
      const Tensor mixed = matmul(randn({rows, y.size()}, rng, f64), reshape(y, {-1})), seed = randn({rows}, rng, f64);
      const Tensor found = matmul(seed, reshape(jacobian(mixed, input), {rows, -1}));
      EXPECT_TRUE(near(found, reshape(grad(mixed, input, seed), {-1}), 1e-11)) << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace pullback::test
