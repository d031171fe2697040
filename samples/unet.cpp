// Takes the noise out of Fashion-MNIST images with a small U-Net (Ronneberger, Fischer and Brox, 2015). It writes
// unet.pgm, whose rows show test images with noise, after the network, and as they were.
//
//   unet [FOLDER]    the folder of the four IDX files; by default, where dataset-fashion-mnist installs them
#include "fashion_data.hpp"
#include "picture_sheet.hpp"

namespace nn = pb::nn;

namespace {

nn::Sequential block(int inputs, int outputs, pb::Rng& rng) {
  return nn::Sequential(nn::Conv2d(inputs, outputs, 3, rng, {.same_padding = true}), nn::GroupNorm(4, outputs),
                        pb::silu);
}

struct UNet : nn::Layer {
  explicit UNet(pb::Rng& rng)
      : fine(add_module("fine", block(1, 16, rng))),
        middle(add_module("middle", block(16, 32, rng))),
        coarse(add_module("coarse", block(32, 32, rng))),
        middle_again(add_module("middle_again", block(64, 16, rng))),
        fine_again(add_module("fine_again", block(32, 16, rng))),
        head(add_module("head", nn::Conv2d(16, 1, 1, rng))) {}

  pb::Tensor forward(const pb::Tensor& x) const override {
    const auto beside = [](const pb::Tensor& small, const pb::Tensor& large) {
      return pb::concat({pb::interpolate(small, {.scale = 2}), large}, 1);
    };
    const pb::Tensor a = fine(x);
    const pb::Tensor b = middle(pb::max_pool2d(a, 2));
    const pb::Tensor c = coarse(pb::max_pool2d(b, 2));
    return head(fine_again(beside(middle_again(beside(c, b)), a)));
  }

  nn::Sequential fine, middle, coarse, middle_again, fine_again;
  nn::Conv2d head;
};

pb::Tensor with_noise(const pb::Tensor& images, pb::Rng rng) { return images + 0.3 * pb::randn(images.shape(), rng); }

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : fashion_folder;
  const pb::Tensor clean = read_fashion(folder + "/train").tensors()[0];
  constexpr int count = 19'200, batch = 32;
  const auto pairs = pb::Dataset::on_demand(count, [&](std::span<const std::int64_t> samples) {
    const pb::Tensor images = clean[pb::tensor(samples)];
    return std::vector{with_noise(images, pb::Rng(2).split(static_cast<std::uint64_t>(samples[0]))), images};
  });

  pb::Rng rng{1};
  const UNet network(rng);
  const nn::Averaged average(network, 0.98);
  pb::optim::AdamW adam(network.parameters(), {.lr = 0.01});
  const pb::History history =
      pb::fit([&](const pb::Tensor& noisy, const pb::Tensor& images) { return pb::mse_loss(network(noisy), images); },
              pairs, adam,
              {.batching = pb::Batching::mini_batch(batch),
               .epochs = 1,
               .schedule = pb::optim::one_cycle(count / batch),
               .schedule_by_step = true,
               .on_step = [&](const pb::Step&) { average.update(network); }});

  const pb::Tensor test = pb::slice(read_fashion(folder + "/t10k").tensors()[0], 0, 0, 1000);
  const pb::Tensor noisy = with_noise(test, rng);
  const pb::Tensor restored = average.model(noisy);
  const auto decibels = [&](const pb::Tensor& images) { return -10 * pb::log10(pb::mse_loss(images, test)).item(); };
  std::printf("trained in %.1f s\npeak signal to noise: %.1f dB before, %.1f dB after\n", history.epochs.back().seconds,
              decibels(noisy), decibels(restored));
  write_picture("unet.pgm", pb::slice(pb::stack({noisy, restored, test}), 1, 0, 10));
  std::puts("wrote unet.pgm");
} catch (const pb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
