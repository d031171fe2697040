// Classifies Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a 784-256-128-10 tanh network, and draws its loss.
//
//   fashion [FOLDER]    the folder of the four IDX files; by default, where dataset-fashion-mnist installs them
#include <cstdio>
#include <pullback/pullback.hpp>

namespace pb = pullback;

namespace {

pb::Dataset read_set(const std::string& prefix) {
  const pb::Tensor pixels = pb::io::read_idx(prefix + "-images-idx3-ubyte.gz", pb::f32);
  return {pb::reshape(pixels, {-1, 784}) / 255, pb::io::read_idx(prefix + "-labels-idx1-ubyte.gz")};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const pb::Dataset training = read_set(folder + "/train");
  const pb::Dataset test = read_set(folder + "/t10k");

  pb::Rng rng{1};
  const pb::nn::Mlp network(784, {256, 128, 10}, rng, {.activation = pb::tanh});
  const auto loss_of = [&](const pb::Tensor& images, const pb::Tensor& labels) {
    return pb::cross_entropy(network(images), labels);
  };

  // The test set's loss is only drawn. Nothing is chosen by it.
  pb::optim::Adam adam(network.parameters());
  const pb::History history =
      pb::fit(loss_of, training, adam, {.batching = pb::Batching::mini_batch(128), .epochs = 10, .validation = test});

  const pb::Tensor guesses = pb::argmax(network(test.tensors()[0]), 1);
  history.write_svg("fashion_loss.svg", "Fashion-MNIST, 784-256-128-10");
  std::printf("trained in %.1f s; the loss curve is in fashion_loss.svg\n", history.epochs.back().seconds);
  std::printf("test accuracy %.2f%%\n", 100 * pb::mean(guesses == test.tensors()[1]).item());
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
