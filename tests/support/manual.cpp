#include "support/manual.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace pullback::test::manual {
namespace {

/// With plain line feeds, whatever the checkout has.
std::string text_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string text = bytes.str();
  std::erase(text, '\r');
  return text;
}

std::vector<std::string> pieces_of(const std::string& text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

/// The literals from `start` up to the first semicolon that is outside one.
std::vector<std::string> literals_from(const std::string& code, std::size_t start) {
  std::vector<std::string> literals;
  for (std::size_t i = start; i < code.size() && code[i] != ';'; ++i) {
    if (code[i] != '"') continue;
    std::string literal;
    for (++i; code.at(i) != '"'; ++i) {
      if (code[i] == '\\') ++i;
      literal += code.at(i);
    }
    if (!literal.empty()) literals.push_back(literal);
  }
  return literals;
}

/// Only the line with the quoted words counts, since a jitted function prints a line for each of its reasons.
bool shows(const Outcome& outcome, const Message& message) {
  for (const std::string& line : pieces_of(outcome.text, '\n')) {
    const auto is_in_line = [&](const std::string& words) { return line.find(words) != std::string::npos; };
    if (is_in_line(outcome.quoted) && std::ranges::all_of(message.literals, is_in_line)) return true;
  }
  return false;
}

}  // namespace

std::string section(const std::string& page, const std::string& heading) {
  const std::string text = text_of(std::filesystem::path(PULLBACK_SOURCE_DIR) / "docs" / page);
  const std::size_t start = text.find("# " + heading + "\n");
  if (start == std::string::npos) throw std::runtime_error(page + " has no heading \"" + heading + "\"");
  return text.substr(start, text.find("\n##", start) - start);
}

std::vector<std::string> column(const std::string& section, const std::string& title) {
  std::vector<std::string> found;
  std::size_t place = 0;  // What comes before a row's first bar is piece 0, so 0 stands for no column.
  for (const std::string& line : pieces_of(section, '\n')) {
    const std::vector<std::string> cells = pieces_of(line, '|');
    const auto titled = std::ranges::find(cells, " " + title + " ");
    if (!line.starts_with('|')) {
      place = 0;
    } else if (titled != cells.end()) {
      place = static_cast<std::size_t>(titled - cells.begin());
    } else if (place != 0 && !line.starts_with("| ---")) {
      const std::string& padded = cells.at(place);
      found.push_back(padded.substr(1, padded.size() - 2));
    }
  }
  if (found.empty()) throw std::runtime_error("no table has the column \"" + title + "\"");
  return found;
}

Phrases quoted_in(const std::vector<std::string>& cells) {
  Phrases quoted;
  for (const std::string& cell : cells) {
    const std::vector<std::string> pieces = pieces_of(cell, '`');
    for (std::size_t i = 1; i < pieces.size(); i += 2) quoted.insert(pieces[i]);
  }
  return quoted;
}

void expect_same(const Phrases& in_manual, const Phrases& in_code) {
  for (const std::string& phrase : in_manual)
    EXPECT_TRUE(in_code.contains(phrase)) << "Only the manual has: " << phrase;
  for (const std::string& phrase : in_code) EXPECT_TRUE(in_manual.contains(phrase)) << "The manual lacks: " << phrase;
}

std::vector<SourceFile> sources_in(const std::string& folder) {
  const std::filesystem::path root(PULLBACK_SOURCE_DIR);
  std::vector<SourceFile> sources;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() != ".cpp" && path.extension() != ".hpp") continue;
    sources.push_back({path.lexically_relative(root).generic_string(), text_of(path)});
  }
  return sources;
}

bool Message::mentions(const std::string& words) const {
  const auto has_words = [&](const std::string& literal) { return literal.find(words) != std::string::npos; };
  return std::ranges::any_of(literals, has_words);
}

std::vector<Message> messages_after(const std::vector<std::string>& markers, const std::vector<SourceFile>& sources) {
  std::vector<Message> messages;
  for (const std::string& marker : markers) {
    const std::size_t before = messages.size();
    for (const auto& [path, text] : sources) {
      for (std::size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at + 1)) {
        Message message{path, literals_from(text, at + marker.size())};
        if (!message.literals.empty()) messages.push_back(std::move(message));
      }
    }
    // Otherwise a new name in the library would silently hide its messages.
    EXPECT_GT(messages.size(), before) << "No message follows: " << marker;
  }
  return messages;
}

void expect_agreement(const Phrases& in_manual, const std::vector<Outcome>& outcomes,
                      const std::vector<Message>& in_source) {
  Phrases in_cases;
  for (const Outcome& outcome : outcomes) {
    EXPECT_THAT(outcome.text, testing::HasSubstr(outcome.quoted));
    in_cases.insert(outcome.quoted);
  }
  expect_same(in_manual, in_cases);
  for (const Message& message : in_source) {
    const auto shows_it = [&](const Outcome& outcome) { return shows(outcome, message); };
    EXPECT_TRUE(std::ranges::any_of(outcomes, shows_it))
        << message.path
        << " has a message that needs a case, and a row in the manual: " << testing::PrintToString(message.literals);
  }
}

}  // namespace pullback::test::manual
