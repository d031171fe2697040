// Systems and decompositions on a device, beyond the small rows of the op table.
#include "core/node.hpp"
#include "device/test_device.hpp"

namespace pullback::test {
namespace {

/// Otherwise a check failed, and the CPU made the call.
bool came_from_device(const Tensors& results) { return detail::node_of(results[0]).is(detail::ValueState::remote); }

Function with_gradient(const Function& function) {
  return [=](const Tensors& given) {
    const Tensor a = variable(given[0]);
    Tensors results = function({a, given[1]});
    Tensor loss = sum(sin(results[0]));
    for (const Tensor& result : std::span(results).subspan(1)) loss += sum(sin(result));
    results.push_back(grad(loss, a));
    for (Tensor& result : results) result = result.detach();
    return results;
  };
}

void expect_same_on_device(const Function& function, const Tensors& inputs, double tolerance) {
  const Function whole = with_gradient(function);
  const Tensors found = OnDevice(whole)(inputs);
  EXPECT_TRUE(came_from_device(found));
  EXPECT_TRUE(agree(found, whole(inputs), tolerance));
}

TEST(DeviceLinearAlgebra, SolvesSystemsThatNeedPivots) {
  Rng rng{1};
  const Function systems = [](const Tensors& x) {
    const auto [sign, logarithm] = slogdet(x[0]);
    return Tensors{solve(x[0], x[1]), inv(x[0]), det(x[0]), sign, logarithm};
  };
  // The diagonal is 0, and the large elements lie elsewhere.
  const Tensor a = (flip(eye(12, f64), {0}) + 0.1 * randn({3, 12, 12}, rng, f64)) * (1 - eye(12, f64));
  const Tensor b = randn({12, 2}, rng, f64);
  expect_same_on_device(systems, {a, b}, 1e-11);
  expect_same_on_device(systems, {a.to(f32), b.to(f32)}, 1e-4);
}

TEST(DeviceLinearAlgebra, DecomposesTallAndWideMatrices) {
  Rng rng{2};
  const Function decompositions = [](const Tensors& x) {
    const auto [q, r] = qr(x[0]);
    const auto [u, s, vh] = svd(x[0]);
    const auto [values, vectors] = eigh(narrow(narrow(matmul(x[0], transpose(x[0])), -1, 0, 7), -2, 0, 7));
    return Tensors{q, r, u, s, vh, values, vectors, lstsq(x[0], x[1])};
  };
  for (const Shape& shape : {Shape{2, 20, 9}, Shape{9, 20}})
    expect_same_on_device(decompositions, {randn(shape, rng, f64), randn({shape[-2], 3}, rng, f64)}, 1e-9);
}

TEST(DeviceLinearAlgebra, GivesVectorsTheSignsThatTheCpuDoesAtATie) {
  const Tensors found = OnDevice([](const Tensors& x) { return Tensors{eigh(x[0]).vectors}; })({2 * eye(2, f64) + 1});
  EXPECT_TRUE(came_from_device(found));
  EXPECT_TRUE(near(found[0] * std::sqrt(2.0), tensor({1.0, 1.0, -1.0, 1.0}, {2, 2}), 1e-12));
  EXPECT_TRUE(near(eigh(2 * eye(2, f64) + 1).vectors, found[0], 1e-12));
}

TEST(DeviceLinearAlgebra, LeavesASingularMatrixToTheCpu) {
  const Tensor singular = tensor({1.0, 2.0, 2.0, 4.0}, {2, 2});
  const OnDevice inverse([](const Tensors& x) { return Tensors{inv(x[0])}; });
  EXPECT_REFUSED(inverse({singular}), "singular to working precision");
  const OnDevice fitted([](const Tensors& x) { return Tensors{lstsq(x[0], x[0])}; });
  EXPECT_REFUSED(fitted({singular}), "lacks full rank");
  const Tensors cofactors =
      OnDevice(with_gradient([](const Tensors& x) { return Tensors{det(x[0])}; }))({singular, singular});
  EXPECT_TRUE(near(cofactors[1], tensor({4.0, -2.0, -2.0, 1.0}, {2, 2}), 1e-12));
}

}  // namespace
}  // namespace pullback::test
