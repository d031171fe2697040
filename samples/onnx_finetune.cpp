// Opens a pretrained sentence encoder from its ONNX file, fine-tunes it, and writes it back.
//
//   ./run onnx_finetune [OUTPUT.onnx [NAME_OR_FOLDER]]
//
// The encoder places sentences near each other when they share a topic. It learns to go by their verdict instead.
#include <cstdio>
#include <fstream>
#include <iostream>
#include <pullback/onnx.hpp>

#include "pretrained.hpp"

namespace {

using Named = std::map<std::string, pb::Tensor>;
using Words = std::vector<std::string>;

/// "the TOPIC was VERDICT" for each pair, the good verdicts first, as the encoder's inputs. Each word is one token.
Named sentences(const Words& vocabulary, const Words& topics, const Words& good, const Words& bad) {
  std::vector<std::int64_t> tokens;
  for (const Words* verdicts : {&good, &bad}) {
    for (const std::string& verdict : *verdicts) {
      for (const std::string& topic : topics) {
        for (const std::string& word : Words{"[CLS]", "the", topic, "was", verdict, "[SEP]"})
          tokens.push_back(std::ranges::find(vocabulary, word) - vocabulary.begin());
      }
    }
  }
  const pb::Tensor ids = pb::reshape(pb::tensor(tokens), {-1, 6});
  return {{"input_ids", ids}, {"attention_mask", pb::ones_like(ids)}, {"token_type_ids", pb::zeros_like(ids)}};
}

/// The cosine of each sentence with each.
pb::Tensor similarities(const pb::onnx::Model& encoder, const Named& inputs) {
  const pb::Tensor vectors = pb::mean(encoder(inputs).at("last_hidden_state"), 1);
  return pb::cosine_similarity(pb::unsqueeze(vectors, 0), pb::unsqueeze(vectors, 1), 2);
}

/// For each two of `count` sentences, whether both are good or both are bad.
pb::Tensor agreements(std::int64_t count) {
  const pb::Tensor is_good = pb::arange(count) < count / 2;
  return is_good == pb::unsqueeze(is_good, 1);
}

void report(const char* when, const pb::onnx::Model& encoder, const Named& inputs) {
  const pb::NoGrad guard;
  const pb::Tensor cosines = similarities(encoder, inputs);
  const pb::Tensor agree = agreements(cosines.shape()[0]);
  std::printf("%-12s mean cosine %.2f where the verdicts agree, and %.2f where they differ\n", when,
              pb::mean(cosines[agree]).item(), pb::mean(cosines[!agree]).item());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string output = argc > 1 ? argv[1] : "finetuned.onnx";
  const std::string name = argc > 2 ? argv[2] : "Xenova/all-MiniLM-L6-v2";
  const pb::onnx::Model encoder = pb::onnx::read(pretrained_file(name, "onnx/model.onnx"));

  Words vocabulary;
  std::ifstream lines(pretrained_file(name, "vocab.txt"));
  for (std::string word; std::getline(lines, word);) vocabulary.push_back(word);
  const Named training = sentences(vocabulary, {"film", "food", "hotel", "music"}, {"good", "great", "lovely"},
                                   {"bad", "awful", "boring"});
  const Named unseen = sentences(vocabulary, {"book", "weather", "service"}, {"excellent", "wonderful", "pleasant"},
                                 {"terrible", "poor", "dull"});
  report("Before:", encoder, unseen);

  // The file's weights are parameters like any others. `std::cout << encoder` lists which stored tensors those are.
  pb::optim::Adam adam(encoder.parameters(), {.lr = 1e-4});
  for (int step = 0; step < 20; ++step) {
    const pb::Tensor cosines = similarities(encoder, training);
    adam.step(pb::mse_loss(cosines, agreements(cosines.shape()[0]).to(pb::f32)).backward());
  }
  report("After:", encoder, unseen);

  // The new file has the same graph, so its batch and sequence axes are still free.
  pb::onnx::write(output, encoder);
  report("Read back:", pb::onnx::read(output), unseen);
  std::cout << "Wrote " << output << '\n';
} catch (const pb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
