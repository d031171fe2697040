// The classical network, Oₙ = f(Oₙ₋₁ Wₙ − θₙ), written with generic ops alone.
#pragma once

#include "support/expectations.hpp"

namespace pullback::test {

struct ClassicalNetwork {
  Parameters parameters;  ///< W1, theta1, W2, ...
  Tensor (*activation)(const Tensor&) = sigmoid;

  /// `widths` starts with the input's.
  static ClassicalNetwork random(const std::vector<std::int64_t>& widths, Rng& rng, DType dtype = f64) {
    ClassicalNetwork network;
    for (std::size_t n = 1; n < widths.size(); ++n) {
      network.parameters.push_back(parameter(randn({widths[n - 1], widths[n]}, rng, dtype), "W" + std::to_string(n)));
      network.parameters.push_back(parameter(randn({widths[n]}, rng, dtype), "theta" + std::to_string(n)));
    }
    return network;
  }

  Tensor operator()(const Tensor& x, const Tensor& y) const {
    Tensor output = x;
    for (std::size_t i = 0; i < parameters.size(); i += 2)
      output = activation(matmul(output, parameters[i]) - parameters[i + 1]);
    return squared_loss(output, y);
  }
};

}  // namespace pullback::test
