// Works out how a CSV file is laid out, from its first rows.
#pragma once

#include <algorithm>
#include <pullback/io.hpp>

#include "io/csv_rows.hpp"

namespace pullback::detail {

/// The first rows that are not blank.
struct CsvSample {
  std::vector<CsvRow> rows;
  std::size_t width = 0;  ///< The commonest number of cells. Later rows win a tie, since titles come first.
  std::size_t cells = 0;  ///< Outside comments.

  bool any_cell(auto holds) const {
    return std::ranges::any_of(rows, [&](const CsvRow& row) { return std::ranges::any_of(row.cells, holds); });
  }
};

/// With a cell for each column. Throws where a row could be either a header or data, unless one `is_promised`.
std::optional<CsvRow> find_header(const FileContext& file, const CsvSample& sample, bool is_promised);

struct CsvLayout {
  char separator = ',';
  std::size_t first_data_line = 0;
  /// One for each cell of a row. Empty for a row index or a margin, which is not part of the table.
  std::vector<std::string> names;
  bool has_row_index = false;
};

/// Throws where the file could be read in two ways.
CsvLayout find_layout(const FileContext& file, std::string_view text, const io::CsvOptions& options);

}  // namespace pullback::detail
