// A pretrained chat model answers a question, and learns new answers by low-rank adaptation.
//
//   ./run chat "Why is the sky blue?" [--adapter FILE] [--model NAME_OR_FOLDER]
//   ./run chat finetune samples/data/lessons.txt [--adapter FILE]
//   ./run chat tokens FILE
//
// In the lessons, a question has one line and its answer the lines after it. An empty line comes before the next.
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "flags.hpp"
#include "llama_model.hpp"
#include "pretrained.hpp"
#include "tokenizer.hpp"

namespace {

constexpr std::int64_t adapter_rank = 8;
constexpr std::int64_t longest_answer = 256;
constexpr std::int64_t not_learned = -1;

/// Writes a conversation as the model was trained to see it.
class Conversation {
 public:
  explicit Conversation(const std::string& model) : tokenizer(pretrained_file(model, "tokenizer.json")) {}

  /// All up to where the answer begins.
  Tokens prompt_for(const std::string& question) const {
    Tokens all;
    for (const std::string& turn : {std::string("system\nYou are a helpful assistant."), "user\n" + question}) {
      all.push_back(start);
      append(all, turn);
      all.push_back(end);
      append(all, "\n");
    }
    all.push_back(start);
    append(all, "assistant\n");
    return all;
  }

  void append(Tokens& tokens, const std::string& text) const {
    std::ranges::copy(tokenizer.encode(text), std::back_inserter(tokens));
  }

  Tokenizer tokenizer;
  std::int64_t start = tokenizer.token_for("<|im_start|>"), end = tokenizer.token_for("<|im_end|>");
};

/// Prints the likeliest token each time, as it comes.
void answer(const Llama& model, const Conversation& conversation, const std::string& question) {
  const pb::NoGrad guard;
  pb::Tensor fresh = pb::unsqueeze(pb::tensor(conversation.prompt_for(question)), 0);
  std::vector<KeyValueCache> caches = model.new_caches(fresh.size() + longest_answer);
  const auto start = std::chrono::steady_clock::now();
  std::int64_t count = 0;
  for (std::int64_t past = 0; count < longest_answer; ++count) {
    const pb::Tensor last = pb::select(model.states(fresh, caches.data(), past), 1, -1);
    past += fresh.size();
    fresh = pb::argmax(model.scores(last), 1, true);
    const Tokens token = fresh.to_vector<std::int64_t>();
    if (token[0] == conversation.end) break;
    std::cout << conversation.tokenizer.decode(token) << std::flush;
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << std::endl;
  std::fprintf(stderr, "(%d tokens in %.1f s%s)\n", static_cast<int>(count), time.count(),
               count == longest_answer ? ", and cut off there" : "");
}

std::string text_in(const std::string& path) {
  constexpr std::uintmax_t most_bytes = 64 << 20;
  if (!std::filesystem::is_regular_file(path) || std::filesystem::file_size(path) > most_bytes)
    throw pb::Error(path + " is not a file of up to 64 MiB");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw pb::Error("cannot open " + path);
  return {std::istreambuf_iterator(file), {}};
}

struct Lesson {
  std::string question, answer;
};

std::vector<Lesson> lessons_in(const std::string& path) {
  const std::string text = text_in(path), byte_order_mark = "\xEF\xBB\xBF";
  std::istringstream lines(text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text);
  std::vector<Lesson> lessons;
  bool is_between = true;
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (is_between && !line.empty()) {
      lessons.push_back({line, ""});
    } else if (!line.empty()) {
      lessons.back().answer += (lessons.back().answer.empty() ? "" : "\n") + line;
    }
    is_between = line.empty();
  }
  const auto lacking = std::ranges::find(lessons, "", &Lesson::answer);
  if (lessons.empty() || lacking != lessons.end()) {
    throw pb::Error(
        path + (lessons.empty() ? " is empty" : " has no answer after \"" + lacking->question.substr(0, 60) + '"') +
        ". Each lesson is a line with a question, the lines of its answer, and an empty line");
  }
  return lessons;
}

/// Each row's tokens, and the next token wherever that is part of the answer.
pb::Dataset dataset_of(const std::vector<Lesson>& lessons, const Conversation& conversation) {
  std::vector<Tokens> inputs, targets;
  for (const Lesson& lesson : lessons) {
    Tokens& tokens = inputs.emplace_back(conversation.prompt_for(lesson.question));
    Tokens& next = targets.emplace_back(tokens.size() - 1, not_learned);
    conversation.append(tokens, lesson.answer);
    conversation.append(next, lesson.answer);
    next.push_back(conversation.end);
  }
  const std::size_t length = std::ranges::max(inputs, {}, &Tokens::size).size();
  const auto padded = [&](const std::vector<Tokens>& rows, std::int64_t filler) {
    std::vector<pb::Tensor> all;
    all.reserve(rows.size());
    for (const Tokens& row : rows) all.push_back(pb::pad(pb::tensor(row), {{0, length - row.size()}}, filler));
    return pb::stack(all);
  };
  return {padded(inputs, conversation.end), padded(targets, not_learned)};
}

void teach(const Llama& model, const Conversation& conversation, const std::vector<Lesson>& lessons) {
  const auto loss = [&](const pb::Tensor& tokens, const pb::Tensor& next) {
    const pb::Tensor is_learned = next != not_learned;
    return pb::cross_entropy(model.scores(model.states(tokens)[is_learned]), next[is_learned]);
  };
  constexpr std::int64_t batch = 2, least_steps = 40;
  const std::int64_t epochs = std::max<std::int64_t>(2, least_steps * batch / std::max(std::ssize(lessons), batch));
  pb::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
  pb::fit(loss, dataset_of(lessons, conversation), optimizer,
          {.batching = pb::Batching::mini_batch(batch), .epochs = epochs});
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  const std::string name = take_flag(words, "--model").value_or("HuggingFaceTB/SmolLM2-135M-Instruct");
  std::string adapter = take_flag(words, "--adapter").value_or("");
  if (words.empty()) words = {"Why is the sky blue?"};
  if (words.size() == 2 && words[0] == "tokens") {
    for (const std::int64_t token : Tokenizer(pretrained_file(name, "tokenizer.json")).encode(text_in(words[1])))
      std::cout << token << '\n';
    return 0;
  }
  const bool teaches = words[0] == "finetune";
  if (words.size() != (teaches ? 2 : 1) || words[0].starts_with("--"))
    throw pb::Error(
        "usage: chat (\"QUESTION\" | finetune FILE | tokens FILE) [--adapter FILE] [--model NAME_OR_FOLDER]");
  const std::vector<Lesson> lessons = teaches ? lessons_in(words[1]) : std::vector<Lesson>();
  if (teaches && adapter.empty()) adapter = "adapter.safetensors";
  if (teaches && std::filesystem::exists(adapter))
    throw pb::Error(adapter + " is there already. Delete it, or name another file with --adapter");
  if (teaches) {  // So that no training is lost for want of a place to save it.
    if (!std::ofstream(adapter)) throw pb::Error("cannot write in the folder of " + adapter);
    std::filesystem::remove(adapter);
  }

  const Conversation conversation(name);
  pb::Rng rng{1};
  Llama model(LlamaSizes(read_json(pretrained_file(name, "config.json"))), pb::io::TensorFile(pretrained_file(name)),
              rng);
  if (!adapter.empty()) model.add_adapters(adapter_rank, rng);
  if (!teaches) {
    if (!adapter.empty()) model.load_state(pb::io::read_safetensors(adapter), {.partial = true});
    answer(model, conversation, words[0]);
    return 0;
  }
  teach(model, conversation, lessons);
  pb::io::write_safetensors(adapter, nn::adapter_state(model));
  std::cout << "What it learned is in " << adapter << ", for --adapter.\n\n" << lessons[0].question << '\n';
  answer(model, conversation, lessons[0].question);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
