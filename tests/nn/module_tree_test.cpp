// A module lists what its members hold now.
#include <thread>

#include "support/expectations.hpp"

namespace pullback::test {
namespace {

using testing::ElementsAre;
using testing::Key;

class Net : public nn::Layer {
 public:
  explicit Net(Rng& rng)
      : scale(add_parameter("scale", ones({1}))),
        body(add_module("body", nn::Sequential())),
        head(add_module("head", nn::Linear(2, 1, rng))) {
    body.append(nn::Linear(2, 2, rng));
  }
  Tensor forward(const Tensor& x) const override { return scale * head(body(x)); }

  Parameter scale;
  nn::Sequential body;
  nn::Linear head;
};

/// Whether the module lists exactly the parameters that its forward pass reads.
testing::AssertionResult lists_what_it_uses(const nn::Layer& layer) {
  const Gradients gradients = sum(layer(ones({3, 2}))).backward();
  for (const auto& [name, parameter] : layer.named_parameters()) {
    if (!gradients.contains(parameter)) return testing::AssertionFailure() << name << " is listed but not used";
  }
  if (gradients.size() == layer.parameters().size()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << gradients.size() << " are used, and " << layer.parameters().size() << " listed";
}

class Tree : public testing::Test {
 protected:
  Rng rng{1};
};

TEST_F(Tree, ANewPartCannotBeKeptAsATensor) {
  EXPECT_FALSE((std::is_constructible_v<Tensor, nn::Added<Parameter>>));
  EXPECT_FALSE((std::is_assignable_v<Tensor&, nn::Added<Parameter>>));
  EXPECT_FALSE((std::is_convertible_v<nn::Added<nn::Buffer>, Tensor>));
  EXPECT_TRUE((std::is_convertible_v<nn::Added<Parameter>&, Tensor>));
}

TEST_F(Tree, SeesWhatIsAppendedToAChild) {
  Net net(rng);
  EXPECT_THAT(net.state(), ElementsAre(Key("body.0.bias"), Key("body.0.weight"), Key("head.bias"), Key("head.weight"),
                                       Key("scale")));
  net.body.append(nn::Sequential(nn::Dropout(0.5, rng), nn::Linear(2, 2, rng)));
  EXPECT_EQ(net.parameters().size(), 7);
  net.eval();
  EXPECT_TRUE(same_bits(net(ones({50, 2})), net(ones({50, 2}))));
}

TEST_F(Tree, FollowsAnAssignedChildOrParameter) {
  Net net(rng);
  const nn::Linear old = net.head, fresh(2, 5, rng);
  net.head = fresh;
  EXPECT_TRUE(same_bits(net.state().at("head.weight"), fresh.weight));
  net.scale = parameter(full({1}, 3));
  net.head.bias = parameter(zeros({5}));
  net.body[0] = nn::Mlp(2, {3, 2}, rng);
  EXPECT_TRUE(near(net.state().at("scale"), {3}));
  EXPECT_TRUE(net.state().contains("body.0.2.weight"));
  EXPECT_TRUE(lists_what_it_uses(net));
  EXPECT_EQ(old.weight.shape(), (Shape{1, 2}));
}

TEST_F(Tree, IsNotChangedThroughACopyOfAMember) {
  Net net(rng);
  nn::Linear local = net.head;
  local = nn::Linear(2, 7, rng);
  Parameter other = net.scale;
  other = parameter(ones({9}));
  EXPECT_TRUE(lists_what_it_uses(net));
  const nn::Linear taken = std::exchange(net.head, nn::Linear(2, 4, rng));
  EXPECT_EQ(net.state().at("head.bias").size(), 4);
  EXPECT_TRUE(lists_what_it_uses(net));
}

TEST_F(Tree, EachCopyHasItsOwnStructureAndSharesValues) {
  Net first(rng), assigned(rng);
  Net second = first;
  assigned = first;
  second.head = nn::Linear(2, 3, rng);
  assigned.body.append(nn::Linear(2, 2, rng));
  first.scale = parameter(ones({1}));
  Net moved = std::move(second);
  moved.body.append(nn::Linear(2, 2, rng));
  for (const Net* net : {&first, &assigned, &moved}) EXPECT_TRUE(lists_what_it_uses(*net));
  EXPECT_TRUE(assigned.head.weight.is(first.head.weight));
  EXPECT_EQ(first.parameters().size(), 5);
}

/// Children that are kept in every way that people write.
class Stack : public nn::Layer {
 public:
  explicit Stack(Rng& rng) {
    nn::Linear reused(2, 2, rng);
    for (int i = 0; i < 3; ++i) {
      layers.push_back(add_module("moved" + std::to_string(i), nn::Linear(2, 2, rng)));
      const nn::Linear local = add_module("copied" + std::to_string(i), nn::Linear(2, 2, rng));
      layers.push_back(local);
      reused = add_module("reused" + std::to_string(i), nn::Linear(2, 2, rng));
      layers.push_back(reused);
    }
    add_module("tail", tail);
    tail.append(nn::Linear(2, 2, rng));
  }
  Tensor forward(const Tensor& x) const override {
    Tensor h = x;
    for (const nn::Linear& layer : layers) h = layer(h);
    return tail(h);
  }

  std::vector<nn::Linear> layers;
  nn::Sequential tail;
};

TEST_F(Tree, FollowsChildrenInContainers) {
  Stack stack(rng);
  EXPECT_TRUE(lists_what_it_uses(stack));
  for (nn::Linear& layer : stack.layers) layer = nn::Linear(2, 2, rng);
  Stack moved = std::move(stack);
  Stack copy = moved;
  copy.layers[4] = nn::Linear(2, 2, rng);
  copy.tail.append(nn::Linear(2, 2, rng));
  EXPECT_TRUE(lists_what_it_uses(moved));
  EXPECT_TRUE(lists_what_it_uses(copy));
  EXPECT_TRUE(lists_what_it_uses(nn::clone(moved)));
}

TEST_F(Tree, CarriesALayerThatIsGivenAsAnActivation) {
  const nn::Sequential gate(nn::Linear(2, 2, rng), nn::Dropout(0.5, rng));
  const std::vector<nn::Activation> stages{tanh, gate};
  nn::Sequential appended;
  for (const nn::Activation& stage : stages) appended.append(stage);
  for (const nn::Activation& whole :
       std::vector<nn::Activation>{nn::Mlp(2, {2, 1}, rng, {.activation = gate}), nn::Sequential(stages), appended,
                                   nn::Sequential(std::cref(gate)), nn::Sequential(recompute(stages[1]))}) {
    const nn::Layer& layer = whole.as<nn::Layer>();
    EXPECT_TRUE(lists_what_it_uses(layer));
    EXPECT_EQ(layer.named_generators().size(), 1);
    layer.eval();
    EXPECT_TRUE(same_bits(layer(ones({50, 2})), layer(ones({50, 2}))));
    layer.train();
  }
  EXPECT_TRUE(
      nn::TransformerBlock(2, 1, rng, {.feed_forward = 2, .activation = gate}).state().contains("activation.0.weight"));
  EXPECT_TRUE(nn::Rnn(2, 2, rng, {.activation = gate}).state().contains("activation.0.weight"));
  EXPECT_REFUSED(stages[0].as<nn::Linear>(), "does not hold a pullback::nn::Linear");
}

TEST_F(Tree, ACloneSharesNothingAndKeepsTies) {
  Net net(rng);
  net.body.append(nn::BatchNorm(2));
  net.body.append(net.body[0]);
  net.scale.freeze();
  const nn::State before = net.state();
  const Net copy = net.clone();
  EXPECT_TRUE(copy.scale.frozen());
  EXPECT_EQ(copy.parameters().size(), net.parameters().size());
  const Tensor x = randn({4, 2}, rng);
  optim::Sgd(copy.parameters(), {.lr = 1}).step(sum(square(copy(x))).backward());
  copy.eval();
  EXPECT_TRUE(net.training());
  for (const auto& [name, value] : net.state()) EXPECT_TRUE(same_bits(value, before.at(name))) << name;
  EXPECT_FALSE(same_bits(copy.head.weight, net.head.weight));
  const nn::Lstm lstm(2, 2, rng);
  EXPECT_TRUE(same_bits(lstm.clone()(ones({1, 1, 2})).output, lstm(ones({1, 1, 2})).output));
}

TEST_F(Tree, ACloneThatWouldShareOrBeSlicedIsRefused) {
  const nn::Linear layer(2, 2, rng);
  EXPECT_REFUSED(nn::Sequential(std::cref(layer)).clone(), "does not copy \"0\"");
  const nn::Mlp network(2, {1}, rng);
  EXPECT_REFUSED(static_cast<const nn::Sequential&>(network).clone(), "is a pullback::nn::Mlp");
}

TEST_F(Tree, ChangesItsDtypeAndGoesOnTraining) {
  const nn::Sequential model(nn::Linear(2, 2, rng), nn::BatchNorm(2));
  optim::Adam adam(model.parameters());
  const Tensor x = randn({4, 2}, rng);
  for (const DType dtype : {f32, f64, f32}) {
    model.to(dtype);
    adam.step(sum(exp(model(x))).backward());
    EXPECT_EQ(model(x).dtype(), dtype);
    EXPECT_EQ(model.state().at("1.running_var").dtype(), dtype);
    EXPECT_EQ(model.state().at("1.num_batches_tracked").dtype(), i64);
  }
  model.to(f64);
  model[1].as<nn::BatchNorm>().bias.assign(full({2}, 1e300, f64));
  EXPECT_REFUSED(model.to(f32), "1.bias holds a number that is too large for f32");
  EXPECT_EQ(model.state().at("0.weight").dtype(), f64);
}

TEST_F(Tree, LoadsTiedWeightsUnderOneNameAndRefusesTwoValues) {
  nn::Linear first(2, 2, rng, {.bias = false}), second = first.clone();
  second.weight = first.weight;
  const nn::Sequential model(first, second);
  for (const char* name : {"0.weight", "1.weight"}) {
    const Tensor value = randn({2, 2}, rng);
    model.load_state({{name, value}});
    EXPECT_TRUE(same_bits(first.weight, value));
  }
  const Tensor kept = first.weight.value().detach();
  EXPECT_REFUSED(model.load_state({{"0.weight", ones({2, 2})}, {"1.weight", zeros({2, 2})}}),
                 "0.weight and 1.weight are tied");
  for (const double huge : {1e300, -4e38})
    EXPECT_REFUSED(model.load_state({{"0.weight", full({2, 2}, huge, f64)}}), "too large for f32");
  EXPECT_TRUE(same_bits(first.weight, kept));
  model.load_state({{"0.weight", full({2, 2}, infinity, f64)}});
  EXPECT_EQ(first.weight.value().at({0, 0}), infinity);
}

TEST_F(Tree, ThreadsShareAModuleThatTheyCopyAndClone) {
  const Net net(rng);
  std::vector<std::jthread> workers;
  for (int i = 0; i < 3; ++i) {
    workers.emplace_back([&] {
      for (int round = 0; round < 50; ++round) {
        EXPECT_TRUE(lists_what_it_uses(Net(net)));
        EXPECT_TRUE(lists_what_it_uses(nn::clone(net)));
      }
    });
  }
}

}  // namespace
}  // namespace pullback::test
