// Classifies Fashion-MNIST with two convolutions and a linear layer.
//
//   fashion_conv [FOLDER] [--device cuda]
//
// FOLDER has the four IDX files. By default it is where dataset-fashion-mnist installs them.
#include "fashion_data.hpp"
#include "flags.hpp"

namespace nn = pb::nn;

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const pb::Device device = take_device_flag(words);
  const std::string folder = words.empty() ? fashion_folder : words[0];
  const pb::Dataset training = read_fashion(folder + "/train");

  pb::Rng rng{1};
  nn::Sequential network;
  for (const auto& [inputs, outputs] : {std::pair{1, 16}, {16, 32}}) {
    network.append(nn::Conv2d(inputs, outputs, 3, rng, {.padding = 1}));
    network.append(pb::relu);
    network.append(nn::MaxPool2d(2));
  }
  network.append(nn::flatten);
  network.append(nn::Linear(32 * 7 * 7, 10, rng));

  pb::optim::Adam adam(network.parameters());
  const auto loss_of = [&](const pb::Tensor& images, const pb::Tensor& labels) {
    return pb::cross_entropy(network(images), labels);
  };
  const pb::History history =
      pb::fit(loss_of, training, adam, {.batching = pb::Batching::mini_batch(64), .epochs = 3, .device = device});

  std::printf("trained in %.1f s\n", history.epochs.back().seconds);
  print_accuracy(network, read_fashion(folder + "/t10k"));
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
