// What the two character models share: the text, a bigram baseline, training, and writing new text.
#pragma once

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <pullback/pullback.hpp>
#include <set>

namespace pb = pullback;

/// A text as numbers: each byte's place among the distinct bytes.
struct Text {
  static constexpr std::int64_t window = 64;
  static constexpr std::uintmax_t most_bytes = 100'000'000;

  /// The files that are given, or else the project's docs.
  Text(int argc, char** argv) {
    std::set<std::filesystem::path> paths(argv + 1, argv + argc);
    if (paths.empty()) paths.insert(std::filesystem::directory_iterator(PULLBACK_SOURCE_DIR "/docs"), {});
    std::string bytes;
    for (const auto& path : paths) {
      if (argc == 1 && path.extension() != ".md") continue;
      if (bytes.size() + std::filesystem::file_size(path) > most_bytes)
        throw pb::Error("the text is larger than the limit of 100 MB");
      std::ifstream file(path, std::ios::binary);
      if (!file) throw pb::Error("cannot open " + path.string());
      bytes.append(std::istreambuf_iterator<char>(file), {});
    }
    if (std::ssize(bytes) < 40 * window) throw pb::Error("the text needs at least 2,560 bytes");
    const std::set<char> distinct(bytes.begin(), bytes.end());
    alphabet.assign(distinct.begin(), distinct.end());
    // Every tenth passage is held out, so that both parts cover the whole text.
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const std::size_t passage = i / (4 * window);
      std::vector<std::uint8_t>& part = passage % 10 == 9 ? held_out : training;
      part.push_back(static_cast<std::uint8_t>(alphabet.find(bytes[i])));
    }
  }

  /// The loss of predicting each byte from the one before, with a tenth added to every count.
  double bigram_loss() const {
    const auto pairs_in = [&](const std::vector<std::uint8_t>& part) {
      std::vector<double> counts(alphabet.size() * alphabet.size());
      for (std::size_t i = 1; i < part.size(); ++i) ++counts[part[i - 1] * alphabet.size() + part[i]];
      return pb::tensor(counts, {alphabet.size(), alphabet.size()});
    };
    const pb::Tensor tested = pairs_in(held_out);
    return -(pb::sum(tested * pb::log_softmax(pb::log(pairs_in(training) + 0.1), 1)) / pb::sum(tested)).item();
  }

  /// Up to `count` evenly spaced windows, each with the byte that follows it.
  static pb::Dataset windows_of(const std::vector<std::uint8_t>& part, std::int64_t count) {
    const std::int64_t starts = std::ssize(part) - window;
    const pb::Tensor first = pb::linspace(0, static_cast<double>(starts - 1), count, pb::f64).to(pb::i64);
    return {pb::take(pb::tensor(part), pb::reshape(first, {-1, 1}) + pb::arange(window + 1), 0)};
  }

  std::string alphabet;
  std::vector<std::uint8_t> training, held_out;
};

/// Draws each byte from the model's prediction. The largest of logit + Gumbel noise is a sample of the softmax.
inline void write_text(const pb::nn::Layer& model, const Text& text, pb::Rng& rng) {
  const pb::NoGrad guard;
  std::vector<std::uint8_t> written(text.training.begin(), text.training.begin() + Text::window);
  for (int i = 0; i < 400; ++i) {
    const pb::Tensor logits =
        pb::slice(model(pb::tensor(std::span(written).last(Text::window), {1, Text::window})), 1, -1, Text::window);
    const pb::Tensor gumbel = -pb::log(-pb::log(pb::rand(logits.shape(), rng)));
    written.push_back(static_cast<std::uint8_t>(pb::argmax(logits / 0.7 + gumbel).item()));
  }
  // A drawn byte may be half a character, or a control code.
  for (const std::uint8_t number : std::span(written).subspan(Text::window)) {
    const char byte = text.alphabet[number];
    std::putchar(byte == '\n' || (byte >= ' ' && byte <= '~') ? byte : '?');
  }
  std::putchar('\n');
}

/// `model` maps bytes [batch, time] to logits [batch, time, alphabet].
inline void train_and_write(const pb::nn::Layer& model, const Text& text, pb::Rng& rng) {
  const auto loss_of = [&](const pb::Tensor& windows) {
    const pb::Tensor logits = model(pb::slice(windows, 1, 0, Text::window));
    return pb::cross_entropy(pb::reshape(logits, {-1, text.alphabet.size()}),
                             pb::reshape(pb::slice(windows, 1, 1, Text::window + 1), {-1}));
  };
  // A short text is seen about thirty times, and a long one for as long as the time allows.
  const pb::Dataset training =
      Text::windows_of(text.training, std::min<std::int64_t>(std::ssize(text.training) / 20, 6000));
  const pb::Dataset held_out =
      Text::windows_of(text.held_out, std::min<std::int64_t>(std::ssize(text.held_out) / Text::window, 1000));
  pb::optim::AdamW adam(model.parameters(), {.lr = 5e-3, .weight_decay = 0.1});
  const pb::History history = pb::fit(loss_of, training, adam,
                                      {.batching = pb::Batching::mini_batch(16),
                                       .epochs = 10,
                                       .validation = held_out,
                                       .schedule = pb::optim::cosine_decay(10),
                                       .clip_norm = 1});
  model.eval();
  write_text(model, text, rng);
  std::printf("\nheld-out loss %.3f nats a byte; bigram baseline %.3f\n", *history.epochs.back().validation_loss,
              text.bigram_loss());
}
