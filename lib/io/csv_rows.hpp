// Splits CSV text into rows of cells.
#pragma once

#include <algorithm>
#include <vector>

#include "io/file.hpp"

namespace pullback::detail {

struct CsvRow {
  std::size_t line = 0;  ///< Where the row starts, from 1.
  std::vector<std::string> cells;
  bool spaced = false;  ///< Its cells were parted by spaces.
  bool quoted = false;  ///< It starts with a quote.

  bool is_blank() const { return std::ranges::all_of(cells, &std::string::empty); }
  /// A line such as "# note". A spreadsheet's "#NAME?" is none.
  bool is_comment() const;
};

class CsvRows {
 public:
  /// A separator of ' ' means any run of spaces and tabs.
  CsvRows(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines);

  /// The next row, good until the next call, or null at the end. Cells are trimmed. An empty line has one empty cell.
  const CsvRow* next();
  std::size_t bytes_left() const { return text_.size(); }

 private:
  std::string_view take_line();
  /// These work on what is left of the current line.
  bool is_separator(char symbol) const { return symbol == separator_ || (separator_ == ' ' && symbol == '\t'); }
  bool spans_lines() const { return lines_taken_ != row_.line; }
  std::size_t leading_blanks() const;
  std::string_view take_plain_cell();
  std::string_view take_quoted_cell();
  void check_stray_quote() const;
  void check_cell_size(std::size_t bytes) const;

  const FileContext& file_;
  std::string_view text_;
  char separator_;
  std::size_t lines_taken_ = 0;
  std::string_view line_;
  std::string unquoted_;
  CsvRow row_;
  bool in_comments_ = true;
};

}  // namespace pullback::detail
