// The engine against the hand-derived backprop formulas, and against PyTorch on the housing data.
#include "support/classical_network.hpp"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/array.hpp"

namespace pullback::test {
namespace {

/// ∂ℓ/∂W₁, ∂ℓ/∂θ₁, ∂ℓ/∂W₂, ...
Arrays gradients_by_hand(const ClassicalNetwork& network, const Array& x, const Array& y, bool is_tanh) {
  const auto slope = [&](double o) { return is_tanh ? 1 - o * o : o * (1 - o); };
  const std::int64_t rows = x.extent(0);
  Arrays outputs{x}, weights;
  for (std::size_t n = 0; n < network.parameters.size(); n += 2) {
    const Array& w = weights.emplace_back(array_of(network.parameters[n]));
    const Array theta = array_of(network.parameters[n + 1]);
    outputs.push_back(tabulate({rows, w.extent(1)}, [&](const Position& i) {
      const double z =
          sum_of(w.extent(0), [&](std::int64_t k) { return outputs.back()(i[0], k) * w(k, i[1]); }) - theta[i];
      return is_tanh ? std::tanh(z) : 1 / (1 + std::exp(-z));
    }));
  }
  Array g = tabulate(y.shape, [&](const Position& i) {
    return (outputs.back()[i] - y[i]) * slope(outputs.back()[i]) / static_cast<double>(rows);
  });
  Arrays gradients(network.parameters.size());
  for (std::size_t n = weights.size(); n-- > 0;) {
    const Array& w = weights[n];
    const Array& below = outputs[n];
    gradients[2 * n] = tabulate(w.shape, [&](const Position& i) {
      return sum_of(rows, [&](std::int64_t b) { return below(b, i[0]) * g(b, i[1]); });
    });
    gradients[2 * n + 1] = tabulate(
        {w.extent(1)}, [&](const Position& i) { return -sum_of(rows, [&](std::int64_t b) { return g(b, i[0]); }); });
    g = tabulate(below.shape, [&](const Position& i) {
      return sum_of(w.extent(1), [&](std::int64_t k) { return g(i[0], k) * w(i[1], k); }) * slope(below[i]);
    });
  }
  return gradients;
}

TEST(ClassicalNetwork, GradientsEqualTheHandDerivedFormulas) {
  Rng rng{1};
  std::vector<std::int64_t> widths{6};
  for (const std::int64_t width : {4, 8, 1, 5, 3}) {
    widths.push_back(width);
    for (const bool is_tanh : {false, true}) {
      ClassicalNetwork network = ClassicalNetwork::random(widths, rng);
      if (is_tanh) network.activation = tanh;
      const Tensor x = randn({7, 6}, rng, f64), y = rand({7, width}, rng, f64);
      const Arrays expected = gradients_by_hand(network, array_of(x), array_of(y), is_tanh);
      const Gradients whole = network(x, y).backward();
      const Gradients by_sample =
          sum_gradients(7, [&](std::size_t i) { return network(slice(x, 0, i, i + 1), slice(y, 0, i, i + 1)) / 7; });
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(near(whole[network.parameters[i]], tensor_of(expected[i]), 1e-12));
        EXPECT_TRUE(near(by_sample[network.parameters[i]], tensor_of(expected[i]), 1e-12));
      }
    }
  }
}

class Housing : public testing::TestWithParam<std::string> {
 protected:
  Housing() {
    const io::Table table = io::read_csv(PULLBACK_SOURCE_DIR "/samples/data/housing.csv");
    std::vector<int> rows;
    for (int row = 0; row < 506; ++row) {
      if (row % 5 != 4) rows.push_back(row);
    }
    const Tensor features = take(table.without({"MEDV"}).values, tensor(rows), 0);
    const Tensor prices = take(table.select({"MEDV"}).values, tensor(rows), 0);
    x = Scaler::standard(features).apply(features);
    y = Scaler::min_max(prices).apply(prices);
  }

  static Tensor from_json(const nlohmann::json& list) {
    if (!list[0].is_array()) return tensor(list.get<Values>());
    Tensors rows;
    for (const auto& row : list) rows.push_back(reshape(tensor(row.get<Values>()), {1, -1}));
    return concat(rows, 0);
  }

  ClassicalNetwork initial_network() const {
    ClassicalNetwork network;
    if (GetParam() == "tanh") network.activation = tanh;
    for (const char* name : {"W1", "theta1", "W2", "theta2", "W3", "theta3"}) {
      network.parameters.push_back(parameter(from_json(reference["initial"][name]), name));
    }
    return network;
  }

  const nlohmann::json reference = nlohmann::json::parse(std::ifstream(PULLBACK_SOURCE_DIR "/tests/data/housing.json"));
  Tensor x, y;
};

TEST_P(Housing, TheFirstLossAndGradientsMatchPyTorch) {
  const ClassicalNetwork network = initial_network();
  const Evaluation first = network(x, y);
  EXPECT_TRUE(near(first.loss, {reference[GetParam()]["loss"].get<double>()}, 1e-9));
  for (const Parameter& p : network.parameters) {
    EXPECT_TRUE(near(first[p], from_json(reference[GetParam()]["gradients"][p.name()]), 1e-9)) << p.name();
  }
}

TEST_P(Housing, EachWayToDescendMatchesPyTorch) {
  for (const auto& [way, batching] : {std::pair{"stochastic", Batching::stochastic()},
                                      {"mini_batch_32", Batching::mini_batch(32)},
                                      {"full", Batching::full()}}) {
    const ClassicalNetwork network = initial_network();
    optim::Sgd sgd(network.parameters, {.lr = 0.05});
    Values losses;
    fit(network, {x, y}, sgd,
        {.batching = batching,
         .shuffle = false,
         .on_epoch = [&](const Epoch&) { losses.push_back(network(x, y).item()); },
         .progress = false});
    EXPECT_TRUE(near(tensor(losses), from_json(reference[GetParam()][way]), 1e-9)) << way;
  }
}

INSTANTIATE_TEST_SUITE_P(, Housing, testing::Values("sigmoid", "tanh"), [](const auto& name) { return name.param; });

}  // namespace
}  // namespace pullback::test
