// What one neuron can and cannot learn, and why a hidden layer matters.
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

// Prints a gate's four outputs, and how many are right.
void report(const char* name, const pb::Tensor& outputs, const pb::Tensor& wanted) {
  std::printf("%-24s", name);
  for (const int output : outputs.to_vector<int>()) std::printf("  %d ", output);
  std::printf("  %g of 4 right\n", pb::sum(outputs == wanted).item());
}

// A McCulloch-Pitts layer: each neuron fires where w·x reaches its threshold θ.
pb::Tensor fire(const pb::Tensor& x, const pb::Tensor& weights, const pb::Tensor& thresholds) {
  return pb::step(pb::matmul(x, weights) - thresholds);
}

// The step has no slope, so the perceptron has its own rule: Δw = η (y − ŷ) x and Δθ = −η (y − ŷ).
pb::Tensor train_perceptron(const pb::Tensor& x, const pb::Tensor& y) {
  pb::Tensor weights = pb::zeros({2, 1});
  pb::Tensor threshold = pb::zeros({1});
  for (int visit = 0; visit < 400; ++visit) {
    const pb::Tensor sample = pb::slice(x, 0, visit % 4, visit % 4 + 1);
    const pb::Tensor error = pb::slice(y, 0, visit % 4, visit % 4 + 1) - fire(sample, weights, threshold);
    weights += 0.5 * pb::matmul(pb::transpose(sample), error);
    threshold -= 0.5 * pb::sum(error, 0);
  }
  return fire(x, weights, threshold);
}

// With smooth activations, the error can be passed back through a hidden layer.
pb::Tensor train_hidden_layer(const pb::Tensor& x, const pb::Tensor& y) {
  pb::Rng rng{1};
  const pb::nn::Mlp network(2, {4, 1}, rng, {.activation = pb::tanh, .output_activation = pb::sigmoid});
  pb::optim::Sgd sgd(network.parameters(), {.lr = 2});
  for (int epoch = 0; epoch < 2000; ++epoch) sgd.step(pb::squared_loss(network(x), y).backward());
  return pb::step(network(x) - 0.5);
}

}  // namespace

int main() {
  const pb::Tensor x = pb::tensor<float>({0, 0, 0, 1, 1, 0, 1, 1}, {4, 2});
  const pb::Tensor both = pb::tensor<float>({0, 0, 0, 1}, {4, 1});
  const pb::Tensor either = pb::tensor<float>({0, 1, 1, 0}, {4, 1});
  std::printf("%-24s  00  01  10  11\n", "inputs");

  const pb::Tensor twos = pb::full({2, 1}, 2);
  report("AND, set by hand", fire(x, twos, pb::full({1}, 3)), both);
  const pb::Tensor hidden = fire(x, pb::tensor<float>({2, -2, -2, 2}, {2, 2}), pb::ones({2}));
  report("XOR, set by hand", fire(hidden, pb::ones({2, 1}), pb::ones({1})), either);

  report("AND, one perceptron", train_perceptron(x, both), both);
  report("XOR, one perceptron", train_perceptron(x, either), either);  // No line parts these points, so it must fail.
  report("XOR, one hidden layer", train_hidden_layer(x, either), either);
}
