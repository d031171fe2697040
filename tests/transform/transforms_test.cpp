#include <cmath>

#include "base/memory_pool.hpp"
#include "support/array.hpp"
#include "support/random_graph.hpp"

namespace pullback::test {
namespace {

using X = const Tensor&;

TEST(Transforms, KeepTheirLevelsApart) {
  // d/dx [d/dy (x y²) at y = x] is 4x, however the inner point is spelt.
  for (const auto& spelt : std::vector<std::function<Tensor(X)>>{[](X x) { return x; }, [](X x) { return x * 1; },
                                                                 [](X x) { return reshape(x, {}); }}) {
    const auto inner = [&](X x) { return grad([&](X y) { return x * y * y; })(spelt(x)); };
    EXPECT_EQ(grad(inner)(scalar(1)).item(), 4);
    EXPECT_EQ(jvp(inner, scalar(1), scalar(1)).second.item(), 4);
    EXPECT_TRUE(near(vmap(grad(inner))(tensor({1.0, 2.0})), {4, 8}));
  }
  // d/dx [x · d/dy (x + y)] is 1.
  const auto outer = [](X x) { return x * jvp([&](X y) { return x + y; }, scalar(1), scalar(1)).second; };
  EXPECT_EQ(jvp(outer, scalar(1), scalar(1)).second.item(), 1);
  EXPECT_EQ(grad(grad(grad(sin)))(scalar(0)).item(), -1);
}

TEST(Transforms, TakeAnyArgumentAndPassTheOthersThrough) {
  const auto f = [](X a, int power, X b, X /*unused*/) { return sum(a * pow(b, power)); };
  const Parameter a = parameter(tensor({2.0, 3.0}));
  const Tensor b = tensor({1.0, 2.0});
  EXPECT_TRUE(near(grad(f)(a, 3, b, b), {1, 8}));
  const auto [value, slope] = value_and_grad(f, 2)(a, 3, b, b);
  EXPECT_EQ(value.item(), 26);
  EXPECT_TRUE(near(slope, {6, 36}));
  EXPECT_TRUE(near(sum(slope).backward()[a], {3, 12}));
  EXPECT_TRUE(near(hessian(f, 2)(a, 3, b, b), {12, 0, 0, 36}));
  EXPECT_TRUE(near(grad(f, 3)(a, 3, b, b), {0, 0}));
  EXPECT_TRUE(near(hessian(f)(a, 3, b, b), {0, 0, 0, 0}));
  EXPECT_REFUSED(grad(f, 1)(a, 3, b, b), "argument 1 is not a tensor");
  EXPECT_REFUSED(grad(f, 4)(a, 3, b, b), "there is no argument 4");
  EXPECT_REFUSED(grad(sin)(b), "must have one element");
  EXPECT_REFUSED(grad(sin)(tensor({1})), "only floats have derivatives");
  EXPECT_REFUSED(jvp(sin, b, scalar(1)), "shapes differ");
}

TEST(Transforms, HoldNoGraphUnlessSomethingTrackedWentIn) {
  const auto physics = [](X w) { return square(grad([&](X t) { return sin(t) * sin(w * t); })(scalar(0.5))); };
  const auto [value, slope] = value_and_grad(physics)(scalar(2));
  EXPECT_FALSE(value.tracked());
  EXPECT_FALSE(slope.tracked());
  EXPECT_FALSE(jacobian(exp)(ones({3})).tracked());
  const Parameter p = parameter(scalar(3));
  const auto scaled = [&](X x) { return p * x * x; };
  const Gradients gradients = grad(scaled)(scalar(2)).backward();
  EXPECT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients[p].item(), 4);
  EXPECT_EQ(jvp(square, scalar(2), p).second.backward()[p].item(), 4);
  const NoGrad guard;
  EXPECT_EQ(grad(scaled)(scalar(2)).item(), 12);
  EXPECT_FALSE(grad(scaled)(p).tracked());
}

TEST(Transforms, NestedOnRandomGraphsAgreeWithDifferences) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Tensors inputs = values_of(random_graph_inputs(seed, f64));
    const auto f = [&](X a) { return random_graph(seed, {a, inputs[1], inputs[2], inputs[3]}, 12); };
    Rng rng{seed};
    const Tensor a = inputs[0].detach(), v = randn(a.shape(), rng, f64), u = randn(a.shape(), rng, f64);
    const auto expect_slope = [&](X found, const std::function<Tensor(X)>& function) {
      const double expected = central_difference([&](double shift) { return function(a + shift * v).item(); });
      EXPECT_NEAR(found.item(), expected, 1e-6 * (1 + std::abs(expected)));
    };
    const auto forward = [&](X x) { return jvp(f, x, u).second; };
    const auto reverse = [&](X x) { return sum(grad(f)(x) * u); };
    const auto batched = [&](X x) { return sum(vmap(grad(f))(stack({x, x * x})) * u); };
    expect_slope(jvp(f, a, v).second, f);
    for (const auto& first : std::vector<std::function<Tensor(X)>>{forward, reverse, batched}) {
      expect_slope(jvp(first, a, v).second, first);
      expect_slope(sum(grad(first)(a) * v), first);
      expect_slope(
          sum(vmap([&](X direction) { return jvp(first, a, direction).second; })(stack({u, v})) * tensor({0, 1})),
          first);
    }
    expect_slope(einsum("ijkl,ij,kl->", {hessian(f)(a), u, v}), reverse);
    expect_slope(sum(slice(vmap(hessian(f))(stack({a, u})), 0, 0, 1) * reshape(u, {3, 3, 1, 1}) * v), reverse);
  }
}

TEST(ForwardMode, TellsSelectedZerosFromComputedOnes) {
  const Tensor x = tensor({0.0, 4.0});
  const auto tall = [](auto function) { return [=](X at) { return concat({function(at), at}, 0); }; };
  EXPECT_TRUE(near(jacobian(tall(sqrt))(x), {infinity, 0, 0, 0.25, 1, 0, 0, 1}));
  EXPECT_TRUE(near(jvp([](X at) { return where(at > 0, sqrt(at), 0); }, x, ones({2})).second, {0, 0.25}));
  EXPECT_TRUE(near(jvp([](X at) { return sqrt(relu(at - 3)); }, x, ones({2})).second, {0, 0.5}));
  EXPECT_TRUE(near(jvp([](X at) { return square(sqrt(at)); }, x, ones({2})).second, {not_a_number, 1}));
  EXPECT_TRUE(near(jvp([](X at) { return sqrt(square(at)); }, x, ones({2})).second, {not_a_number, 1}));
  EXPECT_TRUE(near(jvp([](X at) { return matmul(tensor({0.0, 2.0}), sqrt(at)); }, x, ones({2})).second, {0.5}));
}

TEST(Jacobian, OfATallFunctionTakesMemoryInLineWithItsResult) {
  for (const std::int64_t rows : {1000, 10'000, 100'000}) {
    const Tensor t = linspace(0, 1, rows, f64);
    const auto residuals = [&](X p) { return slice(p, 0, 0, 1) * exp(slice(p, 0, 1, 2) * t) + slice(p, 0, 2, 3); };
    release_cached_memory();
    const std::size_t before = kernels::pool_usage().peak_bytes;
    const Tensor found = jacobian(residuals)(tensor({2.0, -1.0, 5.0}));
    EXPECT_LT(kernels::pool_usage().peak_bytes - before, found.size() * 8 * 12 + 200'000);
    EXPECT_TRUE(near(found, stack({exp(-t), 2 * t * exp(-t), ones_like(t)}, 1), 1e-14));
  }
}

TEST(Jacobian, OfManyRowsIsMadeInParts) {
  const Tensor x = linspace(0, 1, 700, f64);
  EXPECT_TRUE(near(jacobian([](X at) { return cumsum(square(at), 0); })(x),
                   (reshape(arange(700), {-1, 1}) >= arange(700)) * 2 * x, 0));
}

TEST(CustomOps, HaveForwardModeAndBatches) {
  const auto defined = [](auto derivative) {
    return custom_op({.name = "cube",
                      .kernel =
                          [](auto y, const auto& x) {
                            for (std::size_t i = 0; i < y.size(); ++i) y[i] = x[0][i] * x[0][i] * x[0][i];
                          },
                      .derivative = derivative});
  };
  const auto cube = [&](X x) {
    return defined([](X g, const Tensors& in, X) { return Tensors{3 * g * square(in[0])}; })(x);
  };
  EXPECT_EQ(jvp(cube, scalar(2), scalar(1)).second.item(), 12);
  const Parameter p = parameter(tensor({1.0, 2.0}));
  const Tensor cubes = vmap(cube)(p);
  EXPECT_TRUE(near(cubes, {1, 8}));
  EXPECT_TRUE(near(sum(cubes).backward()[p], {3, 12}));
  EXPECT_TRUE(near(vmap(grad(grad(cube)))(p), {6, 12}));

  const auto opaque = [&](X x) {
    return defined([](X g, const Tensors& in, X) { return Tensors{3 * g.detach() * square(in[0])}; })(x);
  };
  EXPECT_REFUSED(jvp(opaque, scalar(2), scalar(1)), "must be made from its gradient");
  EXPECT_TRUE(near(jacobian([&](X x) { return opaque(x) * tensor({1.0, 2.0}); })(scalar(2)), {12, 24}));
  EXPECT_REFUSED(vmap([&](X x) { return jvp(opaque, x, x).second; })(p), "the derivative of cube must be");

  const auto clipped = [&](X x) {
    return defined([](X g, const Tensors&, X) { return Tensors{clip(g, -0.5, 0.5)}; })(x);
  };
  EXPECT_REFUSED(jvp(clipped, scalar(2), scalar(1)), "linear in it");
  EXPECT_TRUE(near(jacobian([&](X x) { return stack({clipped(x), x}); })(scalar(2)), {0.5, 1}));
  const auto reading = [&](X x) {
    return defined([](X g, const Tensors&, X) { return Tensors{tensor(g.to_vector<double>(), g.shape())}; })(x);
  };
  EXPECT_TRUE(near(jacobian(reading)(p), {1, 0, 0, 1}));
}

TEST(Transforms, RefuseAPassThatWouldSilentlyLoseAPath) {
  const Parameter w = parameter(tensor({2.0}));
  const auto slope = [&](X x) { return sum(x * x * w).backward()[w]; };
  EXPECT_REFUSED(grad(slope)(scalar(1)), "calls backward()");
  EXPECT_REFUSED(grad([](X x) { return sum_gradients(3, [&](std::size_t) { return x * x; }).loss; })(scalar(1)),
                 "calls backward()");
  EXPECT_EQ(grad([&](X x) { return x * slope(scalar(3)); })(scalar(1)).item(), 9);
  const auto on_purpose = [&](X x) {
    const Tensor loss = sum(x * w), constant = [&] {
      const NoGrad guard;
      return loss.backward({.keep_graph = true})[w];
    }();
    return x * constant;
  };
  EXPECT_EQ(grad(on_purpose)(scalar(3)).item(), 3);

  const Tensor x = tensor({1.0, 3.0});
  EXPECT_REFUSED(vmap(slope)(x * w), "was made from");
  EXPECT_REFUSED(vmap([&](X one) { return grad(one * w, w); })(x * w), "was made from");
  EXPECT_TRUE(near(vmap(slope)(variable(x)), {1, 9}));
}

TEST(Jacobian, GoesThroughValuesThatHaveNoAxisToSpare) {
  const auto f = [](X x) { return reshape(square(reshape(x, {1, 1, 1, 1, 1, 1, 1, 2})), {2}); };
  EXPECT_TRUE(near(jacobian(f)(tensor({1.0, 2.0})), {2, 0, 0, 4}));
  EXPECT_REFUSED(jacobian(square)(ones({1, 1, 1, 1, 2})), "would have more than 8 axes");
}

TEST(Vmap, MapsOverAnyAxesAndNests) {
  const Tensor a = reshape(arange(6), {2, 3}), b = tensor({10, 20});
  EXPECT_TRUE(near(vmap([](X column, X all) { return sum(column * all); }, {1, unbatched})(a, b), {60, 90, 120}));
  EXPECT_TRUE(near(vmap([](X column) { return column; }, -1)(a), transpose(a), 0));
  const auto product = [](X x, X y) { return x * y; };
  EXPECT_TRUE(near(vmap(vmap(product, {unbatched, 0}), {0, unbatched})(b, arange(3)), {0, 10, 20, 0, 20, 40}));
  const auto [constant, sums] = vmap([&](X row, int shift) { return std::pair(b, sum(row) + shift); })(a, 1);
  EXPECT_TRUE(near(constant, {10, 20, 10, 20}));
  EXPECT_TRUE(near(sums, {4, 13}));
  EXPECT_EQ(vmap(product)(zeros({0, 3}), zeros({0})).shape(), (Shape{0, 3}));
  EXPECT_REFUSED(vmap(product)(a, arange(3)), "the batch sizes differ");
  EXPECT_REFUSED(vmap(product, {0})(a, a), "1 axes were given for 2 arguments");
  EXPECT_REFUSED(vmap(product)(a, scalar(1)), "axis");
  EXPECT_REFUSED(vmap(product, {unbatched, unbatched})(a, a), "no argument is batched");
}

TEST(Vmap, TakesIndicesOfEachSampleAndChecksThem) {
  const Tensor table = reshape(arange(6, f64), {2, 3}), picks = tensor({2, -3});
  const auto pick = [](X row, X index) { return take(row, index, -1); };
  EXPECT_TRUE(near(vmap(pick)(table, picks), {2, 3}));
  EXPECT_TRUE(near(vmap(pick, {unbatched, 0})(table, picks), {2, 5, 0, 3}));
  EXPECT_TRUE(near(vmap(pick)(reshape(table, {2, 1, 3}), picks), {2, 3}));
  EXPECT_TRUE(near(vmap(grad(pick))(table, picks), {0, 0, 1, 1, 0, 0}));
  EXPECT_REFUSED(vmap(pick)(table, tensor({3, 0})), "take: index 3");
  EXPECT_REFUSED(vmap(vmap(pick), {unbatched, 0})(table, tensor({0, 0, 0, -4}, {2, 2})), "take: index -4");
  EXPECT_REFUSED(
      vmap([](const Tensor& x, const Tensor& label) { return cross_entropy(x, label); })(table, tensor({0, 3})),
      "cross_entropy: label 3");
  EXPECT_REFUSED(vmap([](X x) { return (x / x).to(i64); })(table), "which no i64 holds");
}

TEST(Vmap, RefusesWhatALoopWouldDoOtherwise) {
  Rng rng{1};
  const nn::Sequential model(nn::BatchNorm(2), nn::Dropout(0.5, rng));
  const Tensor x = ones({3, 4, 2});
  EXPECT_REFUSED(vmap(model[0])(x), "assigns to a buffer");
  EXPECT_REFUSED(vmap([](X one) { return sum(one).item() > 0 ? one : -one; })(x), "vmap");
  model.eval();
  EXPECT_TRUE(near(vmap(model)(x), x, 1e-5));
}

TEST(Vmap, GivesAGradientForEachSampleOfANetwork) {
  Rng rng{1};
  const DefaultDType guard(f64);
  const nn::Sequential model(nn::Conv2d(2, 3, 3, rng), relu, nn::MaxPool2d(2), nn::flatten, nn::Linear(12, 4, rng));
  const Tensor images = randn({5, 1, 2, 6, 6}, rng), labels = randint(0, 4, {5, 1}, rng);
  const auto gradients_of = [&](X image, X label) {
    const Gradients gradients = cross_entropy(model(image), label).backward();
    Tensors each;
    for (const Parameter& p : model.parameters()) each.push_back(gradients[p]);
    return each;
  };
  const Tensors found = vmap(gradients_of)(images, labels);
  EXPECT_TRUE(same_bits(compile(vmap(gradients_of), {.least_elements = 0})(images, labels), found));
  for (int i = 0; i < 5; ++i) {
    const Tensors expected = gradients_of(take(images, full({}, i, i64), 0), take(labels, full({}, i, i64), 0));
    for (std::size_t p = 0; p < expected.size(); ++p)
      EXPECT_TRUE(near(take(found[p], full({}, i, i64), 0), expected[p], 1e-12));
  }
}

TEST(Vmap, KeepsWhatIsTrackedAndWhatIsNot) {
  const Parameter p = parameter(tensor({1.0, 2.0}));
  const auto f = [](X x) {
    const Tensor own = variable(x), slope = grad(own * own, own);
    const NoGrad guard;
    return std::array{x * x, slope.detach()};
  };
  EXPECT_FALSE(vmap(f)(p)[0].tracked());
  EXPECT_TRUE(near(sum(vmap([&](X x) { return sum(x * p); })(zeros({0, 2}))).backward()[p], {0, 0}));
  EXPECT_TRUE(near(vmap(f)(p)[1], {2, 4}));
  EXPECT_TRUE(near(sum(vmap([](X x) { return x * x.detach(); })(p)).backward()[p], {1, 2}));
  EXPECT_EQ((vmap([](X i) { return i * 0.5; })(arange(2)) * ones({2})).dtype(), f32);
  EXPECT_EQ((vmap([](X i) { return (i * 0.5).to(f64); })(arange(2)) * ones({2})).dtype(), f64);
}

}  // namespace
}  // namespace pullback::test
