// Text to tokens and back, by byte-pair encoding (Sennrich and others, 2016) as GPT-2 and SmolLM2 use it.
#pragma once

#include <pcre2.h>

#include <array>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <pullback/error.hpp>
#include <string>
#include <vector>

namespace pb = pullback;

using Tokens = std::vector<std::int64_t>;

inline nlohmann::json read_json(const std::string& path) {
  std::ifstream file(path);
  nlohmann::json json = nlohmann::json::parse(file, nullptr, false);
  if (!json.is_object()) throw pb::Error(path + " is missing, or is not JSON");
  return json;
}

/// A regular expression that cuts text into its matches and what lies between them.
class Splitter {
 public:
  explicit Splitter(std::string_view pattern) {
    int error = 0;
    PCRE2_SIZE place = 0;
    code_.reset(pcre2_compile(bytes_of(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &place, nullptr),
                pcre2_code_free);
  }

  void split(std::string_view text, std::vector<std::string_view>& pieces) const {
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    for (std::size_t done = 0; done < text.size();) {
      // The first search checks that all the text is UTF-8.
      const int found = pcre2_match(code_.get(), bytes_of(text), text.size(), done, done == 0 ? 0 : PCRE2_NO_UTF_CHECK,
                                    match.get(), nullptr);
      if (found == PCRE2_ERROR_NOMATCH) {
        pieces.push_back(text.substr(done));
        return;
      }
      if (found < 0) throw pb::Error("the text is not UTF-8");
      const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
      if (bounds[0] > done) pieces.push_back(text.substr(done, bounds[0] - done));
      pieces.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
      done = bounds[1];
    }
  }

 private:
  static PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  std::shared_ptr<pcre2_code> code_;
};

class Tokenizer {
 public:
  /// From a model's tokenizer.json.
  explicit Tokenizer(const std::string& path) {
    const nlohmann::json file = read_json(path);
    const nlohmann::json& model = file.at("model");
    const nlohmann::json& cutter = file.at("pre_tokenizer");
    if (!model.contains("merges") || !file.at("normalizer").is_null() || !cutter.is_object())
      throw pb::Error(path + " is not a byte-pair tokenizer like GPT-2's");
    for (const auto& step : cutter.value("pretokenizers", nlohmann::json::array({cutter}))) add_splitter(step, path);
    for (const auto& [spelling, token] : model.at("vocab").items()) ids_[bytes_spelled(spelling)] = token;
    for (const auto& added : file.at("added_tokens")) ids_[added.at("content")] = added.at("id");
    for (const auto& [bytes, token] : ids_) texts_[token] = bytes;
    for (const auto& merge : model.at("merges")) {
      const std::string both = merge.is_string()
                                   ? merge.get<std::string>()
                                   : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
      const std::size_t space = both.find(' ');
      ranks_.emplace(std::pair(bytes_spelled(both.substr(0, space)), bytes_spelled(both.substr(space + 1))),
                     ranks_.size());
    }
  }

  /// The name of a special token within the text is plain text too.
  Tokens encode(std::string_view text) const {
    std::vector<std::string_view> words{text};
    for (const Splitter& splitter : splitters_) {
      for (const std::string_view word : std::exchange(words, {})) splitter.split(word, words);
    }
    Tokens tokens;
    for (const std::string_view word : words) {
      for (const std::string& part : merged(word)) tokens.push_back(token_for(part));
    }
    return tokens;
  }

  std::int64_t token_for(const std::string& text) const {
    if (ids_.contains(text)) return ids_.at(text);
    throw pb::Error("the model has no token for " +
                    (text.size() == 1 ? "the byte " + std::to_string(text[0] & 0xFF) : text));
  }

  /// One token may be only part of a character.
  std::string decode(const Tokens& tokens) const {
    std::string text;
    for (const std::int64_t token : tokens) text += texts_.contains(token) ? texts_.at(token) : "";
    return text;
  }

 private:
  void add_splitter(const nlohmann::json& step, const std::string& path) {
    if (step.at("type") == "Digits") {
      splitters_.emplace_back(step.at("individual_digits") == true ? R"(\p{N})" : R"(\p{N}+)");
    } else if (step.at("type") == "ByteLevel" && step.value("use_regex", true) &&
               !step.value("add_prefix_space", false)) {
      splitters_.emplace_back(R"('(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    } else {
      throw pb::Error(path + " cuts text into words in another way than GPT-2 or SmolLM2");
    }
  }

  /// The file spells a byte as its Latin-1 character if that is visible, and the others in order from U+0100 on.
  static std::string bytes_spelled(const std::string& spelling) {
    std::string bytes;
    for (std::size_t i = 0; i < spelling.size(); ++i) {
      int code = spelling[i] & 0xFF;
      if (code >= 0x80) code = (code & 0x1F) << 6 | (spelling[++i] & 0x3F);
      const int place = code - 0x100;  // The invisible ones are 0 to 32, 127 to 160, and 173.
      if (place >= 0) code = place <= 32 ? place : place - 33 + 127;
      bytes += static_cast<char>(place == 67 ? 173 : code);
    }
    return bytes;
  }

  /// Starts from single bytes, and joins the neighbours whose pair was learned first, until no pair is known.
  std::vector<std::string> merged(std::string_view word) const {
    std::vector<std::string> parts;
    for (const char byte : word) parts.emplace_back(1, byte);
    while (true) {
      auto best = ranks_.end();
      for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
        const auto found = ranks_.find({parts[i], parts[i + 1]});
        if (found != ranks_.end() && (best == ranks_.end() || found->second < best->second)) best = found;
      }
      if (best == ranks_.end()) return parts;
      for (const std::string& part : std::exchange(parts, {})) {
        if (!parts.empty() && parts.back() == best->first.first && part == best->first.second) {
          parts.back() += part;
        } else {
          parts.push_back(part);
        }
      }
    }
  }

  std::vector<Splitter> splitters_;
  std::map<std::string, std::int64_t> ids_;
  std::map<std::int64_t, std::string> texts_;
  std::map<std::pair<std::string, std::string>, std::size_t> ranks_;
};
