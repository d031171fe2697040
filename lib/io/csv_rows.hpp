// Splits CSV text into rows of cells, with libcsv.
#pragma once

#include <csv.h>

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
  CsvRows(const CsvRows&) = delete;
  CsvRows& operator=(const CsvRows&) = delete;
  ~CsvRows() { csv_free(&parser_); }

  /// The next row, good until the next call, or null at the end. Cells are trimmed. An empty line has one empty cell.
  const CsvRow* next();
  std::size_t bytes_left() const { return text_.size(); }

 private:
  std::string_view take_line();

  const FileContext& file_;
  std::string_view text_;
  char separator_;
  std::size_t lines_taken_ = 0;
  csv_parser parser_{};
  std::string line_;
  CsvRow row_;
  bool row_ended_ = false, in_comments_ = true;
};

}  // namespace pullback::detail
