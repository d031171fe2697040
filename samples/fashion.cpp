// Classifies Fashion-MNIST with a 784-256-128-10 tanh network, and draws its loss.
//
//   fashion [FOLDER]    the folder of the four IDX files; by default, where dataset-fashion-mnist installs them
#include "fashion_data.hpp"

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : fashion_folder;
  const pb::Dataset training = read_fashion(folder + "/train");
  const pb::Dataset test = read_fashion(folder + "/t10k");

  pb::Rng rng{1};
  const pb::nn::Sequential network(pb::nn::flatten, pb::nn::Mlp(784, {256, 128, 10}, rng, {.activation = pb::tanh}));
  const auto loss_of = [&](const pb::Tensor& images, const pb::Tensor& labels) {
    return pb::cross_entropy(network(images), labels);
  };

  // The test set's loss is only drawn. Nothing is chosen by it.
  pb::optim::Adam adam(network.parameters());
  const pb::History history =
      pb::fit(loss_of, training, adam, {.batching = pb::Batching::mini_batch(128), .epochs = 10, .validation = test});

  history.write_svg("fashion_loss.svg", "Fashion-MNIST, 784-256-128-10");
  std::printf("trained in %.1f s; the loss curve is in fashion_loss.svg\n", history.epochs.back().seconds);
  print_accuracy(network, test);
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
