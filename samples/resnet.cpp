// A pretrained ResNet-18 classifies pictures, and learns a new head.
//
//   ./run resnet classify PICTURE... [--model NAME_OR_FOLDER]
//   ./run resnet [finetune] [--model NAME_OR_FOLDER] [--device cuda]
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>

#include "fashion_data.hpp"
#include "flags.hpp"
#include "pretrained.hpp"
#include "resnet_model.hpp"

namespace {

/// Pixels in [0, 1], scaled to a square, and then as ImageNet's were.
pb::Tensor prepared(const pb::Tensor& pixels, int side) {
  const pb::Tensor mean = pb::tensor({0.485F, 0.456F, 0.406F}, {3, 1, 1});
  const pb::Tensor spread = pb::tensor({0.229F, 0.224F, 0.225F}, {3, 1, 1});
  return (pb::adaptive_avg_pool2d(pixels, side) - mean) / spread;
}

/// The largest square in the middle of a JPEG or PNG file, as [1, 3, side, side].
pb::Tensor read_picture(const std::string& path) {
  int width = 0, height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> bytes(stbi_load(path.c_str(), &width, &height, nullptr, 3),
                                                        stbi_image_free);
  if (bytes == nullptr) throw pb::Error(path + ": cannot read it as JPEG or PNG: " + stbi_failure_reason());
  const pb::Tensor all = pb::tensor(std::span(bytes.get(), std::size_t{3} * width * height), {1, height, width, 3});
  const int side = std::min(width, height);
  const pb::Tensor square = pb::narrow(pb::narrow(all, 1, (height - side) / 2, side), 2, (width - side) / 2, side);
  return pb::permute(square, {0, 3, 1, 2}).to(pb::f32) / 255;
}

/// The weights come with no names for their classes, so those are another model's.
nlohmann::json class_names() {
  try {
    return nlohmann::json::parse(std::ifstream(pretrained_file("microsoft/resnet-50", "config.json"))).at("id2label");
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\nThe classes are shown by number alone.\n";
    return nlohmann::json::object();
  }
}

void classify(const ResNet& model, const std::vector<std::string>& paths) {
  const pb::NoGrad guard;
  const nlohmann::json names = class_names();
  for (const std::string& path : paths) {
    const auto [chances, classes] = pb::topk(pb::softmax(model(prepared(read_picture(path), 224)), 1), 3);
    std::printf("%s\n", path.c_str());
    for (int i = 0; i < 3; ++i) {
      const std::string number = std::to_string(static_cast<int>(classes.at({0, i})));
      std::printf("  %5.1f%%  class %s  %s\n", 100 * chances.at({0, i}), number.c_str(),
                  names.value(number, "").c_str());
    }
  }
}

/// The body is frozen, and stays in eval mode so that its running statistics do too.
void learn_new_head(ResNet& model, pb::Rng& rng, const pb::Device& device) {
  const auto some_of = [](const std::string& set, int count) {
    const std::vector<pb::Tensor> all = read_fashion(std::string(fashion_folder) + set).tensors();
    return pb::Dataset{pb::slice(all[0], 0, 0, count), pb::slice(all[1], 0, 0, count)};
  };
  const pb::Dataset train = some_of("/train", 3000), test = some_of("/t10k", 1000);
  model.freeze();
  model.head = nn::Linear(512, 10, rng);
  const auto scores = [&](const pb::Tensor& images) { return model(prepared(images, 112)); };

  pb::optim::Adam adam(model.head.parameters(), {.lr = 3e-3});
  pb::fit([&](const pb::Tensor& images, const pb::Tensor& labels) { return pb::cross_entropy(scores(images), labels); },
          train, adam, {.batching = pb::Batching::mini_batch(20), .epochs = 2, .device = device});

  const pb::NoGrad guard;
  std::vector<pb::Tensor> guesses;
  for (const pb::Tensor& images : pb::split(test.tensors()[0], 50)) guesses.push_back(pb::argmax(scores(images), 1));
  std::printf("test accuracy %.1f%%\n", 100 * pb::mean(pb::concat(guesses, 0) == test.tensors()[1]).item());
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const pb::Device device = take_device_flag(words);
  const std::string name = take_flag(words, "--model").value_or("timm/resnet18.a1_in1k");
  const bool classifies = words.size() > 1 && words[0] == "classify";
  const bool finetunes = words.empty() || words == std::vector<std::string>{"finetune"};
  if (!finetunes && (!classifies || device))
    throw pb::Error("usage: resnet (classify PICTURE... | finetune [--device KIND]) [--model NAME_OR_FOLDER]");

  pb::Rng rng{1};
  ResNet model(rng);
  model.load_state(pb::io::TensorFile(pretrained_file(name)));
  model.eval();
  if (classifies) {
    classify(model, {words.begin() + 1, words.end()});
  } else {
    learn_new_head(model, rng, device);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
