// Predicts a text's next byte with a small causal transformer, and then writes text of its own.
//
//   char_transformer [FILE...]    by default, the project's docs
#include "text_model.hpp"

namespace {

namespace nn = pb::nn;

struct CharTransformer : nn::Layer {
  static constexpr int width = 64;

  CharTransformer(std::size_t alphabet, pb::Rng& rng)
      : tokens(add_parameter("tokens", 0.1 * pb::randn({alphabet, width}, rng))),
        positions(add_parameter("positions", 0.1 * pb::randn({Text::window, width}, rng))) {
    nn::Sequential stack;
    for (int block = 0; block < 2; ++block) {
      stack.append(nn::TransformerBlock(
          width, 4, rng,
          {.feed_forward = 256, .activation = pb::gelu, .batch_first = true, .norm_first = true, .causal = true}));
    }
    stack.append(nn::LayerNorm(width));
    stack.append(nn::Linear(width, alphabet, rng));
    layers = add_module("layers", stack);
  }

  pb::Tensor forward(const pb::Tensor& bytes) const override {
    return layers(pb::embedding(bytes, tokens) + positions);
  }

  pb::Parameter tokens, positions;
  nn::Sequential layers;
};

}  // namespace

int main(int argc, char** argv) try {
  const Text text(argc, argv);
  pb::Rng rng{1};
  train_and_write(CharTransformer(text.alphabet.size(), rng), text, rng);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
