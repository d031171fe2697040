// Defines the snake activation, x + sin²x (Ziyin, Hartwig and Ueda, 2020), checks it, and trains with it.
#include <cmath>
#include <iostream>
#include <pullback/pullback.hpp>

namespace pb = pullback;

int main() {
  // The kernel is plain C++, for float and double alike. The rule is written in ops, so it can be differentiated again.
  const pb::CustomOp snake = pb::custom_op({
      .name = "snake",
      .kernel =
          [](auto y, const auto& x) {
            for (std::size_t i = 0; i < y.size(); ++i) y[i] = x[0][i] + std::sin(x[0][i]) * std::sin(x[0][i]);
          },
      .derivative = [](const pb::Tensor& g, const auto& x,
                       const pb::Tensor& /*y*/) { return std::vector{g * (1 + pb::sin(2 * x[0]))}; },
  });

  pb::Rng rng{1};
  const pb::Tensor x = pb::reshape(pb::linspace(-3, 3, 256), {256, 1});
  const pb::Tensor y = x / 2 + pb::sin(3 * x);
  const pb::nn::Mlp network(1, {32, 1}, rng, {.activation = snake});
  const auto loss_of = [&](const pb::Tensor& inputs, const pb::Tensor& targets) {
    return pb::mse_loss(network(inputs), targets);
  };

  const pb::GradientReport report =
      pb::check_gradients([&] { return loss_of(x, y); }, network.parameters(), {.second_order = true});
  std::cout << pb::equations(loss_of(x, y)) << '\n' << report << '\n';

  std::cout << "mean squared error before training " << loss_of(x, y).item() << '\n';
  pb::optim::Adam adam(network.parameters(), {.lr = 0.02});
  pb::fit(loss_of, {x, y}, adam, {.epochs = 300, .schedule = pb::optim::cosine_decay(300), .progress = false});
  std::cout << "mean squared error after training  " << loss_of(x, y).item() << '\n';
  return report.ok() ? 0 : 1;
}
