#include "io/csv_layout.hpp"

#include <map>

#include "io/csv_numbers.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t sample_rows = 200, sample_cells = 2'000'000;
// Each separator is tried on a sample, so that of a wide table has fewer rows.
constexpr std::size_t least_rows = 12, trial_bytes = 64 << 10;

CsvSample take_sample(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines,
                      std::size_t bytes = SIZE_MAX) {
  CsvSample sample;
  std::map<std::size_t, std::size_t> rows_of_width;
  CsvRows rows(file, text, separator, skip_lines);
  for (const CsvRow* row = nullptr;
       sample.rows.size() < sample_rows && sample.cells < sample_cells && (row = rows.next()) != nullptr;) {
    if (!row->is_blank()) sample.rows.push_back(*row);
    if (row->is_blank() || row->is_comment()) continue;
    if (const std::size_t count = ++rows_of_width[row->cells.size()]; count >= rows_of_width[sample.width])
      sample.width = row->cells.size();
    sample.cells += row->cells.size();
    if (rows_of_width[sample.width] >= least_rows && text.size() - rows.bytes_left() > bytes) break;
  }
  return sample;
}

double share_of_numbers(const CsvSample& sample) {
  std::ptrdiff_t numbers = 0;
  for (const CsvRow& row : sample.rows) {
    if (!row.is_comment()) numbers += std::ranges::count_if(row.cells, is_number);
  }
  return static_cast<double>(numbers) / static_cast<double>(sample.cells);
}

/// The one that leaves the largest share of numbers. Commas come late because they may be decimal marks, and spaces
/// last because text holds them.
char find_separator(const FileContext& file, std::string_view text, const io::CsvOptions& options) {
  char best = options.decimal == ',' ? ';' : ',';
  double best_share = -1;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    CsvSample sample;
    try {
      sample = take_sample(file, text, separator, options.skip_lines, trial_bytes);
    } catch (const Error&) {
      continue;  // The quotes make no sense with this one.
    }
    // Only quotes let a comma be both.
    const auto has_mark = [](const std::string& cell) { return is_number(cell) && cell.find(',') != cell.npos; };
    if (sample.width < 2 || (separator == ',' && options.decimal == ',' && !sample.any_cell(has_mark))) continue;
    const double share = share_of_numbers(sample);
    if (separator == ' ' && best != '\t' &&
        (best_share > 0 || (share <= 0.5 && (best_share == 0 || !sample.rows[0].quoted))))
      continue;
    if (share > best_share) {
      best = separator;
      best_share = share;
    }
    // 1,5;2,5 splits at commas too, into as many numbers. Tabs that only line columns up leave spaces between numbers.
    const auto holds_several = [](const std::string& cell) {
      return cell.find(' ') != cell.npos && cell.find_first_not_of("0123456789.eE+- ") == cell.npos;
    };
    const bool is_ragged =
        std::ranges::any_of(sample.rows, [&](const CsvRow& row) { return row.cells.size() > sample.width; });
    if (best != '\t' ? best_share > 0.25 : share > 0.25 && !is_ragged && !sample.any_cell(holds_several)) break;
  }
  return best;
}

/// As when one column holds both 3 and 2,5.
void refuse_if_commas_may_be_marks(const FileContext& file, const CsvSample& sample) {
  std::size_t split_line = 0, singles = 0;
  for (const CsvRow& row : sample.rows) {
    if (row.is_comment()) continue;
    if (row.cells.size() == 1) {
      ++singles;
      continue;
    }
    if (row.cells.size() > 2 || !parse_number(row.cells[0] + ',' + row.cells[1], ',')) return;
    if (split_line == 0) split_line = row.line;
  }
  if (split_line == 0 || singles == 0) return;
  file.refuse("line ", split_line, " may be one number with a comma in it, or two columns. ",
              "Set .decimal to ',' for the first, or .separator to ',' for the second");
}

}  // namespace

CsvLayout find_layout(const FileContext& file, std::string_view text, const io::CsvOptions& options) {
  const char separator = options.separator ? *options.separator : find_separator(file, text, options);
  const CsvSample sample = take_sample(file, text, separator, options.skip_lines);
  if (sample.width == 0) file.refuse("the file has no rows");
  if (separator == ',' && !options.separator) refuse_if_commas_may_be_marks(file, sample);

  CsvLayout layout{.separator = separator, .names = std::vector<std::string>(sample.width)};
  const std::optional<CsvRow> header =
      options.header == false ? std::nullopt : find_header(file, sample, options.header.has_value());
  if (header) layout = {separator, header->line + 1, header->cells};
  // A column with no name and no values is a margin, or comes from a separator at the end of each line.
  for (std::size_t c = 0, position = 0; c < sample.width; ++c) {
    const bool is_filled = std::ranges::any_of(sample.rows, [&](const CsvRow& row) {
      return row.line >= layout.first_data_line && !row.is_comment() && c < row.cells.size() && !row.cells[c].empty();
    });
    if (c == 0 && header && sample.width > 1 && layout.names[0].empty()) {
      layout.has_row_index = is_filled;
    } else if (layout.names[c].empty() && (is_filled || (c > 0 && c + 1 < sample.width && !header))) {
      layout.names[c] = std::to_string(position);
    }
    if (!layout.names[c].empty()) ++position;
  }
  return layout;
}

}  // namespace pullback::detail
