#include "support/random_graph.hpp"

#include <random>

namespace pullback::test {
namespace {

using Move = Tensor (*)(const Tensor& a, const Tensor& b, const Shape& matrix);

// Each keeps its values near 1, and gives a shape that broadcasts to the matrix.
const std::vector<Move>& moves() {
  using X = const Tensor&;
  using S = const Shape&;
  static const std::vector<Move> all{
      [](X a, X b, S) { return a + b; },
      [](X a, X b, S) { return a - b; },
      [](X a, X b, S) { return a * tanh(b); },
      [](X a, X b, S) { return a / (1 + square(b)); },
      [](X a, X, S) { return -a; },
      [](X a, X, S) { return 1 - 0.5 * a; },
      [](X a, X, S) { return sigmoid(a); },
      [](X a, X, S) { return exp(cos(a)); },
      [](X a, X, S) { return log(1 + softplus(a)); },
      [](X a, X, S) { return sqrt(2 + sin(a)); },
      [](X a, X b, S m) { return matmul(broadcast_to(a, m), broadcast_to(tanh(b), m)) / m[0]; },
      [](X a, X b, S m) { return tanh(matmul(broadcast_to(a, m), transpose(broadcast_to(b, m))) / m[0] + b); },
      [](X a, X, S m) { return transpose(broadcast_to(a, m)); },
      [](X a, X, S m) { return mean(broadcast_to(a, m), 0); },
      [](X a, X, S m) { return sum(broadcast_to(a, m), 1, true) / m[0]; },
      [](X a, X, S) { return mean(a); },
      [](X a, X, S m) { return broadcast_to(a, m); },
      [](X a, X, S m) { return softmax(broadcast_to(a, m), 1); },
      [](X a, X, S m) { return slice(broadcast_to(a, m), 0, m[0] / 2, m[0] / 2 + 1); },
      [](X a, X b, S m) {
        return slice(concat({broadcast_to(a, m), broadcast_to(b, m)}, 1), 1, 1, 1 + m[0]);
      },
  };
  return all;
}

}  // namespace

Parameters random_graph_inputs(std::uint64_t seed, DType dtype, std::int64_t side) {
  Rng rng(seed);
  return {parameter(randn({side, side}, rng, dtype), "A"), parameter(randn({side, side}, rng, dtype), "B"),
          parameter(randn({side}, rng, dtype), "r"), parameter(randn({side, 1}, rng, dtype), "c")};
}

Tensor random_graph(std::uint64_t seed, const Tensors& inputs, int count,
                    const std::function<void(const Tensor&)>& visit) {
  std::mt19937_64 random(seed);
  Tensors values = inputs;
  for (int i = 0; i < count; ++i) {
    const Tensor a = values[values.size() - 1 - random() % 3];
    const Tensor b = values[random() % values.size()];
    values.push_back(moves()[random() % moves().size()](a, b, inputs[0].shape()));
    if (visit) visit(values.back());
  }
  Tensor last = values.back() + values[random() % values.size()];
  for (const Tensor& input : inputs) last = last + sin(input);
  values.clear();
  return mean(square(last));
}

}  // namespace pullback::test
