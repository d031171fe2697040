// A replay gives the bits of the eager ops, which other tests hold to their formulas.
#include "support/jit_checks.hpp"
#include "support/machine.hpp"
#include "support/op_table.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

/// The result, and any gradients of a loss on it.
Tensors with_gradients(const Tensor& y, const Tensors& x) {
  Tensors all{y.detach()};
  if (!y.tracked()) return all;
  const Gradients gradients = probe(y).backward();
  for (const Tensor& input : x) all.push_back(gradients.contains(input) ? gradients[input] : scalar(0));
  return all;
}

/// The row's inputs, moved round by so many places.
Arrays rotated_inputs(const OpCase& row, int places, bool empty = false) {
  Arrays arrays = row.inputs(empty);
  for (Array& array : arrays) {
    if (!array.values.empty())
      std::rotate(array.values.begin(), array.values.begin() + places % std::ssize(array.values), array.values.end());
  }
  return arrays;
}

TEST_P(EveryOp, HasItsBitsUnderJit) {
  const OpCase& row = GetParam();
  const auto step = [&](const Tensors& x) { return with_gradients(row.apply(x), x); };
  // A strided input is a view, so the derivative is by a node of the function's own.
  const auto step_on_views = [&](Tensors x) {
    for (Tensor& input : x) input = input.named("x");
    const Tensor y = row.apply(x);
    Tensors all = y.tracked() ? grad(probe(y), x) : Tensors();
    all.push_back(y);
    for (Tensor& each : all) each = each.detach();
    return all;
  };
  for (const DType dtype : {f32, f64}) {
    expect_replays(
        step, [&](int call) { return variables_of(rotated_inputs(row, call), dtype); }, 2);
    expect_replays(
        step_on_views, [&](int call) { return variables_of(rotated_inputs(row, call), dtype, true); }, 2);
  }
  if (row.takes_empty)
    expect_replays(
        step, [&](int) { return variables_of(row.inputs(true), f32); }, 1);
}

TEST(Jit, RandomGraphsHaveTheirBits) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const std::int64_t side = std::array{1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 23, 40, 70, 100}[seed % 15];
    expect_replays([&](const Tensors& x) { return with_gradients(random_graph(seed, x, 30), x); },
                   [&](int call) {
                     Tensors inputs;
                     for (const Parameter& each :
                          random_graph_inputs(seed + std::uint64_t{100} * call, seed % 2 == 0 ? f32 : f64, side))
                       inputs.push_back(variable(each));
                     return inputs;
                   });
  }
}

TEST(Jit, SmallProductsAndSumsAddInTheOrderOfTheirKernels) {
  Rng sizes{5};
  for (int trial = 0; trial < 150; ++trial) {
    const auto size = [&](std::uint64_t most) {
      return static_cast<std::int64_t>(1 + sizes() % (sizes() % 2 == 0 ? most : 3));
    };
    const std::int64_t rows = size(9), depth = 1 + static_cast<std::int64_t>(sizes() % 70), columns = size(9);
    const std::uint64_t flips = sizes();
    SCOPED_TRACE(to_string(Shape{rows, depth, columns, flips % 4}));
    const std::string text = expect_replays(
        [](const Tensors& x) {
          return Tensors{matmul(x[0], x[1]), sum(x[0], 1), mean(x[1], 0), sum(x[0])};
        },
        [&](int call) {
          Rng rng(static_cast<std::uint64_t>(call));
          const auto matrix = [&](std::int64_t a, std::int64_t b, bool flipped) {
            const Tensor values = randn(flipped ? Shape{b, a} : Shape{a, b}, rng, trial % 2 == 0 ? f32 : f64);
            return flipped ? transpose(values) : values;
          };
          return Tensors{matrix(rows, depth, flips % 2 == 1), matrix(depth, columns, flips % 4 >= 2)};
        });
    if (rows * columns < 4 && depth < 16) {
      EXPECT_EQ(text.find("machine code") != std::string::npos, has_machine_code());
    }
  }
}

// Each reaches a guard: a large exponent, or a product that is not finite beside zeros that stop it.
TEST(Jit, RareValuesAreLeftToTheKernels) {
  const Values rare{0.0, -0.0, 1e-40, 95, -95, -200, 800, 1e30, infinity, -infinity, not_a_number};
  for (const DType dtype : {f32, f64}) {
    expect_replays(
        [](const Tensors& x) {
          const Tensor hidden = relu(matmul(x[0].detach(), x[1] * 1));
          return with_gradients(
              concat({sigmoid(hidden), elu(x[0]), gelu(x[1]), matmul(sqrt(hidden), x[1]), tanh(x[1])}, 0), x);
        },
        [&](int call) {
          Rng rng(static_cast<std::uint64_t>(call));
          const auto matrix = [&] {
            const Tensor usual = randn({3, 3}, rng, dtype);
            return variable(where(rand({3, 3}, rng) < (call % 4) * 0.1, rare[rng() % rare.size()], usual));
          };
          return Tensors{matrix(), matrix()};
        },
        200);
  }
}

TEST(Jit, ValuesThatOutnumberTheRegistersAreSpilled) {
  const auto tangle = [](const Tensors& x) {
    Tensors cells = split(x[0], 40);
    for (int round = 0; round < 30; ++round) {
      for (std::size_t i = 0; i < cells.size(); ++i)
        cells[i] = 0.9 * cells[i] + 0.1 * tanh(cells[(7 * i + 3) % 40] * cells[(i + 11) % 40]);
    }
    return with_gradients(concat(cells, 0), x);
  };
  for (const std::int64_t width : {1, 3, 7}) {
    expect_replays(tangle, [&](int call) {
      Rng rng(static_cast<std::uint64_t>(call));
      return Tensors{variable(randn({40 * width}, rng, width == 3 ? f64 : f32))};
    });
  }
}

TEST(Jit, EachSimdTargetGetsItsOwnTrace) {
  const auto function = [](const Tensor& x) { return sum(sigmoid(x) * x); };
  const auto jitted = jit(function);
  Rng rng{1};
  const Tensor x = randn({50}, rng);
  on_every_simd_target([&] { EXPECT_TRUE(same_bits(jitted(x), function(x))); });
  EXPECT_EQ(jitted.statistics().traces, std::ssize(kernels::available_targets()));
}

TEST(Jit, ComposesWithTheTransforms) {
  constexpr auto f = [](const Tensor& w, const Tensor& x) { return sum(tanh(matmul(x, w))); };
  const auto each = vmap(grad(f), {unbatched, 0});
  const auto jitted = jit(each);
  const auto curvature = jit(hessian(f));
  Rng rng{1};
  for (int call = 0; call < 3; ++call) {
    const Tensor w = randn({3, 2}, rng), xs = randn({5, 3}, rng);
    EXPECT_TRUE(same_bits(jitted(w, xs), each(w, xs)));
    EXPECT_TRUE(same_bits(curvature(w, xs), hessian(f)(w, xs)));
    // The other way round too.
    EXPECT_TRUE(same_bits(grad(jit(f))(w, xs), grad(f)(w, xs)));
    EXPECT_TRUE(same_bits(vmap(jit(f), {unbatched, 0})(w, xs), vmap(f, {unbatched, 0})(w, xs)));
    EXPECT_TRUE(near(hessian(jit(f))(w, xs), hessian(f)(w, xs), 1e-6));
    EXPECT_TRUE(near(jacobian(jit(f), 1)(w, xs), jacobian(f, 1)(w, xs), 1e-6));
    EXPECT_TRUE(
        near(jvp(jit(f, w), xs, xs).second, jvp([&](const Tensor& x) { return f(w, x); }, xs, xs).second, 1e-6));
  }
  EXPECT_EQ(jitted.statistics().hits, 2);
  EXPECT_EQ(curvature.statistics().hits, 2);
}

}  // namespace
}  // namespace pullback::test
