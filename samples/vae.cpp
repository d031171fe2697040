// Learns to draw clothes with a variational autoencoder (Kingma and Welling, 2013). It writes vae.pgm, which shows new
// images that are decoded from random codes.
//
//   vae [FOLDER]    the folder of the four IDX files; by default, where dataset-fashion-mnist installs them
#include "fashion_data.hpp"
#include "picture_sheet.hpp"

int main(int argc, char** argv) try {
  namespace dist = pb::distributions;
  const std::string folder = argc > 1 ? argv[1] : fashion_folder;
  const auto pixels_of = [&](const char* part) {
    return pb::Dataset{pb::flatten(read_fashion(folder + part).tensors()[0], 1)};
  };

  constexpr std::int64_t code_width = 12;
  pb::Rng rng{1};
  const pb::nn::Mlp encoder(784, {256, 2 * code_width}, rng), decoder(code_width, {256, 784}, rng);
  const dist::Normal prior(0, 1);

  // The bound on the negative log-likelihood of an image: how far its code is from the prior, less how well it decodes.
  const auto loss_of = [&](const pb::Tensor& pixels) {
    const std::vector<pb::Tensor> halves = pb::split(encoder(pixels), 2, 1);
    const dist::Normal code(halves[0], pb::softplus(halves[1]));
    const pb::Tensor fit = dist::Bernoulli::from_logits(decoder(code.rsample(rng))).log_prob(pixels);
    return pb::mean(pb::sum(dist::kl_divergence(code, prior), 1) - pb::sum(fit, 1));
  };

  pb::optim::Adam adam(encoder.parameters());
  adam.add_group(decoder.parameters());
  const pb::History history =
      pb::fit(loss_of, pixels_of("/train"), adam,
              {.batching = pb::Batching::mini_batch(128), .epochs = 8, .validation = pixels_of("/t10k")});

  const pb::NoGrad drawing;
  const pb::Tensor images = pb::sigmoid(decoder(prior.sample(rng, {4, 10, code_width})));
  write_picture("vae.pgm", pb::reshape(images, {4, 10, 1, 28, 28}));
  std::printf("trained in %.1f s; the new images are in vae.pgm\n", history.epochs.back().seconds);
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
