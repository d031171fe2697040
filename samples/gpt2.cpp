// A pretrained GPT-2 goes on from some text, and learns to by LoRA.
//
//   ./run gpt2 [generate | sample | finetune] ["TEXT"] [--bf16] [--model NAME_OR_FOLDER]
//   ./run gpt2 finetune --device cuda
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <iostream>

#include "flags.hpp"
#include "gpt2_model.hpp"
#include "pretrained.hpp"
#include "tokenizer.hpp"

namespace {

pb::Tensor likeliest(const pb::Tensor& scores) { return pb::argmax(scores, 1, true); }

void print(const char* title, const Tokenizer& tokenizer, const pb::Tensor& tokens) {
  std::printf("%-10s %s\n", title, tokenizer.decode(tokens.to_vector<std::int64_t>()).c_str());
}

void generate(const Gpt2& model, const Tokenizer& tokenizer, const pb::Tensor& prompt, bool samples) {
  pb::Rng rng{1};
  const auto one_of_the_best = [&](const pb::Tensor& scores) {
    const auto [best, tokens] = pb::topk(scores, 40);
    return pb::gather(tokens, 1, pb::multinomial(pb::softmax(best / 0.8, 1), 1, rng));
  };
  const auto start = std::chrono::steady_clock::now();
  const pb::Tensor more = samples ? model.generate(prompt, 32, one_of_the_best) : model.generate(prompt, 32, likeliest);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  print("prompt", tokenizer, prompt);
  print("generated", tokenizer, more);
  std::printf("%.0f tokens a second\n", 32 / time.count());
}

/// Teaches it to give the rest of the tokens after the first two.
void learn_by_heart(Gpt2& model, const Tokenizer& tokenizer, const pb::Tensor& tokens, const pb::Device& device) {
  if (tokens.size() < 3) throw pb::Error("finetune needs at least three tokens");
  const auto recite = [&](const char* title) {
    print(title, tokenizer, model.generate(pb::slice(tokens, 0, 0, 2), tokens.size() - 2, likeliest));
  };
  print("wanted", tokenizer, pb::slice(tokens, 0, 2, tokens.size()));
  recite("before");
  pb::Rng rng{1};
  model.add_lora(8, rng);
  pb::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
  const auto report = [](const pb::Step& step) {
    if (step.number % 10 == 1) std::printf("step %2d, loss %.3f\n", static_cast<int>(step.number), step.loss);
  };
  pb::fit([&](const pb::Tensor& text) { return model.loss(text); }, {pb::reshape(tokens, {1, -1})}, optimizer,
          {.epochs = 41, .on_step = report, .progress = false, .device = device});
  recite("after");
}

}  // namespace

int main(int argc, char** argv) try {
  std::string task = "generate", name = "distilbert/distilgpt2";
  pb::DType dtype = pb::f32;
  std::string text;
  std::vector<std::string> words(argv + 1, argv + argc);
  const pb::Device device = take_device_flag(words);
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "generate" || word == "sample" || word == "finetune") {
      task = word;
    } else if (word == "--bf16") {
      dtype = pb::bf16;
    } else if (word == "--model" && i + 1 < words.size()) {
      name = words[++i];
    } else if (!word.starts_with("--")) {
      text.append(text.empty() ? "" : " ").append(word);
    } else {
      throw pb::Error(
          "usage: gpt2 [generate | sample | finetune] [\"TEXT\"] [--bf16] [--model NAME_OR_FOLDER] [--device KIND]");
    }
  }
  if (device && task != "finetune")
    throw pb::Error("--device is for finetune: each new token would need a new program");
  if (text.empty()) text = "The quick brown fox jumps over the lazy dog";

  const Tokenizer tokenizer(pretrained_file(name, "tokenizer.json"));
  const pb::Tensor tokens = pb::tensor(tokenizer.encode(text));
  Gpt2 model(pb::io::TensorFile(pretrained_file(name)), dtype);
  if (task == "finetune") {
    learn_by_heart(model, tokenizer, tokens, device);
  } else {
    generate(model, tokenizer, tokens, task == "sample");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
