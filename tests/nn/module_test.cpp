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
