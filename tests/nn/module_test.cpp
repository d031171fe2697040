#include "support/expectations.hpp"

namespace pullback::test {
namespace {

std::vector<std::string> names_in(const nn::Module& module) {
  std::vector<std::string> names;
  for (const auto& entry : module.named_parameters()) names.push_back(entry.first);
  return names;
}

TEST(Linear, IsXTimesWTransposedPlusB) {
  Rng rng{1};
  const nn::Linear layer(2, 2, rng);
  layer.weight.assign(reshape(floats({1, 2, 3, 4}), {2, 2}));
  layer.bias.assign(floats({10, 20}));
  EXPECT_TRUE(near(layer(floats({1, 1})), {13, 27}));
  EXPECT_REFUSED(layer(zeros({5, 3})), "[5, 3] against weight [2, 2]");
}

TEST(Mlp, NamesItsParametersByPosition) {
  Rng rng{1};
  const nn::Mlp network(13, {4, 1}, rng);
  EXPECT_THAT(names_in(network), testing::ElementsAre("0.weight", "0.bias", "2.weight", "2.bias"));
  EXPECT_EQ(network(zeros({7, 13})).shape(), (Shape{7, 1}));
  EXPECT_REFUSED(nn::Mlp(13, {4, 0}, rng), "outputs must be positive");
}

TEST(Module, LoadsStrictlyAndListsEveryFaultFirst) {
  Rng rng{1};
  const nn::Sequential model(nn::Linear(2, 2, rng), nn::BatchNorm(2));
  const nn::State before = model.state();
  nn::State given = before;
  given["0.bias"] = ones({2}, f64);
  nn::State faulty = given;
  faulty.erase("1.running_var");
  faulty["0.weight"] = ones({3, 2});
  faulty["stray"] = ones({1});
  EXPECT_THAT(error_from([&] { model.load_state(faulty); }),
              AllOf(HasSubstr("missing: 1.running_var"), HasSubstr("extra: stray"),
                    HasSubstr("mis-shaped: 0.weight is f32 [3, 2], not f32 [2, 2]")));
  EXPECT_TRUE(same_bits(model.state()["0.bias"], before.at("0.bias")));
  model.load_state(given);
  EXPECT_TRUE(same_bits(model.state()["0.bias"], ones({2})));
}

TEST(Module, ModesReachEveryChildAndCompiledFunctions) {
  Rng rng{1};
  const nn::Sequential model(nn::Sequential(nn::Dropout(0.5, rng)), exp);
  const auto compiled = compile(model, {.least_elements = 0});
  const Tensor x = ones({100});
  for (int round = 0; round < 3; ++round) {
    model.train();
    EXPECT_FALSE(same_bits(compiled(x), compiled(x)));
    model.eval();
    EXPECT_TRUE(same_bits(compiled(x), exp(x)));
  }
}

TEST(BatchNorm, KeepsItsStatisticsThroughChecksValidationAndNan) {
  const nn::BatchNorm layer(1);
  const Tensor x = reshape(floats({1, 3}), {2, 1});
  EXPECT_TRUE(check_gradients([&] { return layer(x); }, layer.parameters()).ok());
  layer(x * infinity);
  optim::Sgd sgd(layer.parameters());
  fit([&](const Tensor& rows) { return sum(layer(rows)); }, {x}, sgd,
      {.epochs = 1, .validation = {x + 100}, .progress = false});
  EXPECT_TRUE(near(layer.running_mean, {0.2}, 1e-7));
  EXPECT_TRUE(near(layer.running_var, {1.1}, 1e-7));
  EXPECT_TRUE(near(layer.num_batches_tracked, {1}));
  EXPECT_REFUSED(sum_gradients(1, [&](std::size_t) { return sum(layer(x)); }), "needs a whole batch");
}

TEST(Init, HasTheDeviationsOfThePapers) {
  Rng rng{1};
  const Shape shape{300, 20, 5};  // Fan-in 100, fan-out 1500.
  for (const auto init : {nn::xavier_uniform, nn::xavier_normal})
    EXPECT_NEAR(var(init(shape, rng, f64, 2)).item() * 1600 / 8, 1, 0.03);
  for (const Tensor& w : {nn::kaiming_uniform(shape, rng), nn::kaiming_normal(shape, rng)})
    EXPECT_NEAR(var(w).item() * 100 / 2, 1, 0.03);
}

TEST(Sequential, ListsASharedLayersParametersOnce) {
  Rng rng{1};
  const nn::Linear layer(2, 2, rng);
  const nn::Sequential twice(layer, tanh, layer);
  EXPECT_EQ(twice.named_parameters().size(), 4);
  EXPECT_EQ(twice.parameters().size(), 2);
  twice.freeze();
  EXPECT_FALSE(twice(zeros({2})).tracked());
}

}  // namespace
}  // namespace pullback::test
