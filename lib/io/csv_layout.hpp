// Works out how a CSV file is laid out, from its first rows.
#pragma once

#include <pullback/io.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv_rows.hpp"

namespace pullback::detail {

struct CsvLayout {
  char separator = ',';
  std::size_t first_data_line = 0;
  /// One for each cell of a row. Empty for a row index or a margin, which is not part of the table.
  std::vector<std::string> names;
  bool has_row_index = false;
};

/// Throws where the file could be read in two ways.
CsvLayout find_layout(const FileContext& file, std::string_view text, const io::CsvOptions& options);

/// A line such as "# note", as NumPy writes them.
bool is_comment(const CsvRow& row);

}  // namespace pullback::detail
