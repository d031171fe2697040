// Predicts a text's next byte with an LSTM, and then writes text of its own.
//
//   char_rnn [FILE...]    by default, the project's docs
#include "text_model.hpp"

namespace {

struct CharRnn : pb::nn::Layer {
  CharRnn(std::size_t alphabet, pb::Rng& rng)
      : embed(add_module("embed", pb::nn::Embedding(alphabet, 32, rng))),
        lstm(add_module("lstm", pb::nn::Lstm(32, 128, rng, {.batch_first = true}))),
        dropout(add_module("dropout", pb::nn::Dropout(0.2, rng))),
        head(add_module("head", pb::nn::Linear(128, alphabet, rng))) {}

  pb::Tensor forward(const pb::Tensor& bytes) const override { return head(dropout(lstm(embed(bytes)).output)); }

  pb::nn::Embedding embed;
  pb::nn::Lstm lstm;
  pb::nn::Dropout dropout;
  pb::nn::Linear head;
};

}  // namespace

int main(int argc, char** argv) try {
  const Text text(argc, argv);
  pb::Rng rng{1};
  train_and_write(CharRnn(text.alphabet.size(), rng), text, rng);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
