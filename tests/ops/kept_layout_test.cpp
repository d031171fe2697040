// Pointwise results that lie as their transposed operands do, and all that reads them.
#include "core/node.hpp"
#include "support/expectations.hpp"
#include "support/machine.hpp"

namespace pullback::test {
namespace {

bool is_row_major(const Tensor& x) { return detail::node_of(x).layout == detail::Layout::contiguous; }

Tensor row_major(const Tensor& x) { return concat({x}, 0); }

/// Its pointwise ops meet operands in either layout, broadcast ones, and ops that need rows.
Tensor mixed_layouts(const Tensor& x, const Tensor& other) {
  const Tensor gated = tanh(x) * sigmoid(x + select(other, 0, 0)) - 1;
  const Tensor masked = where(gated > -1, gated, exp(gated).to(f16).to(f32));
  const Tensor rows = reshape(masked * 2, {-1, x.shape()[-1]});
  return softmax(masked + other, -1) + sum(square(gated)) / 1e4 +
         mean(matmul(transpose(rows), rows)) * tril(masked) / 1e4;
}

TEST(KeptLayout, AResultFollowsItsOperandsOnlyIfTheyAgree) {
  const Tensor x = ones({200, 100});
  EXPECT_TRUE(is_row_major(transpose(tanh(transpose(x)) * transpose(x) + ones({200}))));
  EXPECT_TRUE(is_row_major(transpose(x) + ones({100, 200})));
  EXPECT_TRUE(is_row_major(tanh(slice(x, 1, 0, 100, 2))));
  EXPECT_TRUE(is_row_major(permute(relu(permute(ones({4, 20, 20, 16}), {0, 3, 1, 2})), {0, 2, 3, 1})));
}

TEST(KeptLayout, ChangesNoValueGradientOrTangent) {
  Rng rng{1};
  for (const Axes& order : {Axes{0, 2, 1}, Axes{2, 1, 0}, Axes{1, 2, 0}, Axes{2, 0, 1}}) {
    const Tensor x = randn({9, 50, 37}, rng);
    const Tensor other = randn(permute(x, order).shape(), rng);
    const auto results_by = [&](Tensor (*laid_out)(const Tensor&)) {
      const auto f = [&](const Tensor& v) { return mixed_layouts(laid_out(permute(v, order)), other); };
      const auto loss = [&](const Tensor& v) { return sum(f(v) * other); };
      return Tensors{f(x), grad(loss)(x), jvp(f, x, cos(x)).second, vmap(f)(stack({x, -x}))};
    };
    const Tensors found = results_by([](const Tensor& v) { return v; });
    const Tensors expected = results_by(row_major);
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 2e-5)) << i;
  }
}

TEST(KeptLayout, HasEagersBitsCompiledJittedAndInALoop) {
  Rng rng{1};
  const Tensor x = variable(randn({3, 150, 70}, rng));
  const Tensor other = randn({3, 70, 150}, rng);
  const auto step = [](const Tensor& v, const Tensor& w) {
    const Tensor y = mixed_layouts(transpose(v), w);
    return Tensors{y.detach(), sum(y * w).backward()[v], tanh(transpose(v.detach())) + 1};
  };
  const auto compiled = compile(step, {.least_elements = 0});
  const auto jitted = jit(step);
  for (int call = 0; call < 4; ++call) {
    EXPECT_TRUE(same_bits(compiled(x, other), step(x, other)));
    EXPECT_TRUE(same_bits(jitted(x, other), step(x, other)));
  }
  EXPECT_GT(jitted.statistics().hits, 0);

  const auto turn = [](const Tensor& state) { return tanh(transpose(state)) + 0.25; };
  const Tensor start = randn({100, 100}, rng);
  EXPECT_TRUE(same_bits(iterate(3, turn, start), turn(turn(turn(start)))));
}

}  // namespace
}  // namespace pullback::test
