// Holds the lists in the manual to the code, in both directions.
//
// A table of refusals quotes some words of each message. A test has a case for each row, which must bring that message
// about. It also reads the library's source for the places that give such messages, and each must be reached by a case.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace pullback::test::manual {

using Phrases = std::set<std::string>;

/// What a page in docs/ has between a heading and the next one. Throws if there is no such heading.
std::string section(const std::string& page, const std::string& heading);

/// The cells under this title, in each of the section's tables that has it. Throws if none has.
std::vector<std::string> column(const std::string& section, const std::string& title);

/// All that stands between backticks in these cells.
Phrases quoted_in(const std::vector<std::string>& cells);

/// Fails for each phrase that only one side has.
void expect_same(const Phrases& in_manual, const Phrases& in_code);

struct SourceFile {
  std::string path;  ///< From the root of the repository, with forward slashes.
  std::string text;
};

/// The C++ files in a folder, such as "lib/jit", and below it.
std::vector<SourceFile> sources_in(const std::string& folder);

/// The fixed parts of a message, as the source spells them.
struct Message {
  bool mentions(const std::string& words) const;

  std::string path;
  std::vector<std::string> literals;
};

/// For each place where a marker occurs, the string literals from its end to the end of the statement, if there are
/// any.
std::vector<Message> messages_after(const std::vector<std::string>& markers, const std::vector<SourceFile>& sources);

/// What a case brought about.
struct Outcome {
  std::string quoted;  ///< The words by which the manual lists it.
  std::string text;
};

/// Expects each outcome to hold its words, the manual to list just those, and each message to be among the outcomes.
void expect_agreement(const Phrases& in_manual, const std::vector<Outcome>& outcomes,
                      const std::vector<Message>& in_source);

}  // namespace pullback::test::manual
