// An export is the same function as the kernels at zeros, infinities and NaN.
#include "support/special_values.hpp"

#include <pullback/onnx.hpp>

#include "support/scratch_folder.hpp"

namespace pullback::test {
namespace {

Tensors outputs_of(const onnx::Model& model, const Tensors& x) {
  const NoGrad no_grad;
  std::map<std::string, Tensor> named;
  for (std::size_t i = 0; i < x.size(); ++i) named[model.inputs().at(i).name] = x[i].detach();
  const auto by_name = model(named);
  if (by_name.size() == 1) return {by_name.at("output")};
  Tensors outputs;
  for (std::size_t i = 0; i < by_name.size(); ++i) outputs.push_back(by_name.at("output" + std::to_string(i)));
  return outputs;
}

TEST(ExportedSolvers, GiveNanWhereTheyWouldThrow) {
  const ScratchFolder folder;
  const auto exported = [&](const std::function<Tensor(const Tensor&)>& solver) {
    onnx::write(folder.path("a.onnx"), [&](const Tensors& x) { return Tensors{solver(x[0])}; }, {tensor({4.0})},
                {.fixed_batch = true});
    return [model = onnx::read(folder.path("a.onnx"))](double x) { return outputs_of(model, {tensor({x})})[0].item(); };
  };
  const auto root = exported([](const Tensor& x) { return find_root([&](const Tensor& y) { return y * y - x; }, x); });
  EXPECT_NEAR(root(9), 3, 1e-9);
  EXPECT_TRUE(std::isnan(root(-1)));

  const auto checked = exported([](const Tensor& x) { return at_root([&](const Tensor& y) { return y - 4; }, x); });
  EXPECT_EQ(checked(4), 4);
  EXPECT_TRUE(std::isnan(checked(9)));

  // y′ = y² from y₀ gives y₀ / (1 − t y₀), which ends at t = 1 / y₀.
  const auto solution = exported([](const Tensor& x) {
    return solve_ode([](const Tensor& /*t*/, const Tensor& y) { return y * y; }, x, tensor({0.0, 0.1}))[1];
  });
  EXPECT_NEAR(solution(5), 10, 1e-3);
  EXPECT_TRUE(std::isnan(solution(20)));
}

TEST_P(EveryOp, HasAnExportThatAgreesAtSpecialValues) {
  const ScratchFolder folder;
  const std::string path = folder.path("a.onnx");
  const OpCase& row = GetParam();
  const std::vector<Tensors> trials = trials_at_special_values(row);
  const auto is_written = [&](const auto& function) {
    return error_from([&] { onnx::write(path, function, trials[0], {.fixed_batch = true}); }) == "no error";
  };
  // Other tests say which ops and derivatives have no export.
  if (!is_written([&](const Tensors& x) { return value_and_gradients(row, x); }) &&
      !is_written([&](const Tensors& x) { return Tensors{row.apply(x)}; }))
    return;
  const onnx::Model model = onnx::read(path);
  for (std::size_t trial = 0; trial < trials.size(); ++trial) {
    Tensors expected;
    if (error_from([&] { expected = value_and_gradients(row, trials[trial]); }) != "no error") continue;
    const Tensors found = outputs_of(model, trials[trial]);
    // A file takes every zero among gradients or attention's weights for a selected one, and so may avoid a NaN.
    const bool is_attention = row.name.starts_with("attention");
    const bool sums_infinities = is_attention || row.name == "bce_with_logits";  // That one only at an infinite target.
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Tensor own = i > 0 || is_attention ? where(isnan(expected[i]), expected[i], found[i]) : found[i];
      const auto agrees =
          i > 0 || sums_infinities ? near_in_any_order(own, expected[i], 1e-4) : near(own, expected[i], 1e-4);
      EXPECT_TRUE(agrees) << "output " << i << ", in trial " << trial;
      if (i == 0 && pullback::any(isnan(own) != isnan(found[0])).item() != 0)
        break;  // The loss then selects other results.
    }
  }
}

}  // namespace
}  // namespace pullback::test
