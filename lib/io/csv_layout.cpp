#include "io/csv_layout.hpp"

#include <algorithm>
#include <map>

#include "core/escape.hpp"
#include "io/csv_numbers.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t sample_rows = 200;
constexpr std::size_t sample_cells = 2'000'000;

/// The first rows that are not blank, under one guess at the separator.
struct Sample {
  char separator = ',';
  std::vector<CsvRow> rows;
  std::size_t width = 0;    ///< The commonest number of cells. Later rows win a tie, since titles come first.
  std::size_t numbers = 0;  ///< Cells that are numbers.
  std::size_t others = 0;
  bool broken = false;  ///< The quotes make no sense with this separator.
};

Sample take_sample(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines, bool trial) {
  Sample sample{.separator = separator, .rows = {}};
  std::map<std::size_t, std::size_t> rows_of_width;
  try {
    CsvRows rows(file, text, separator, skip_lines);
    while (sample.rows.size() < sample_rows && sample.numbers + sample.others < sample_cells) {
      const CsvRow* row = rows.next();
      if (row == nullptr) break;
      if (row->is_blank()) continue;
      sample.rows.push_back(*row);
      if (is_comment(*row)) continue;
      if (const std::size_t count = ++rows_of_width[row->cells.size()]; count >= rows_of_width[sample.width])
        sample.width = row->cells.size();
      for (const std::string& cell : row->cells) ++(is_number(cell) ? sample.numbers : sample.others);
    }
  } catch (const Error&) {
    if (!trial) throw;
    sample.broken = true;
  }
  return sample;
}

/// Commas come late because they may be decimal marks, and spaces last because text holds them.
char find_separator(const FileContext& file, std::string_view text, const io::CsvOptions& options) {
  // Only quotes let a comma be both.
  const bool commas_are_marks = options.decimal == ',' && text.find('"') == std::string_view::npos;
  char best = commas_are_marks ? ';' : ',';
  double best_share = -1;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (separator == ',' && commas_are_marks) continue;
    const Sample sample = take_sample(file, text, separator, options.skip_lines, true);
    if (sample.width < 2 || (separator == ' ' && (best_share > 0 || (sample.numbers <= sample.others &&
                                                                     (best_share == 0 || !sample.rows[0].quoted)))))
      continue;
    const double share = static_cast<double>(sample.numbers) / static_cast<double>(sample.numbers + sample.others);
    if (const double score = sample.broken ? 0 : share; score > best_share) {
      best = separator;
      best_share = score;
    }
    // 1,5;2,5 splits at commas too, into as many numbers.
    if (!sample.broken && share > 0.25) break;
  }
  return best;
}

class HeaderSearch {
 public:
  HeaderSearch(const FileContext& file, const Sample& sample)
      : file_(file), sample_(sample), numeric_(sample.width), used_(sample.width) {
    // The later half of the sample is clear of any title, so it shows which columns hold numbers.
    std::vector<std::ptrdiff_t> balance(sample.width);
    for (std::size_t r = sample.rows.size() / 2; r < sample.rows.size(); ++r) {
      const CsvRow& row = sample.rows[r];
      for (std::size_t c = 0; row.cells.size() == sample.width && !is_comment(row) && c < sample.width; ++c) {
        if (!is_missing(row.cells[c])) balance[c] += is_number(row.cells[c]) ? 2 : -1;
        if (!row.cells[c].empty()) used_[c] = true;
      }
    }
    for (std::size_t c = 0; c < sample.width; ++c) numeric_[c] = balance[c] > 0;
  }

  /// The position of the header among the sample's rows, or none.
  std::optional<std::size_t> find() const {
    const auto& rows = sample_.rows;
    if (const auto marked = find_marked()) return marked;
    std::size_t first = 0;
    while (first < rows.size() && is_preamble(rows[first])) ++first;
    if (first < rows.size() && holds_names(rows[first])) return first;

    // A row with gaps, right above a row of names, is a title however full it is.
    if (first + 1 < rows.size() && std::ranges::count(rows[first].cells, "") > 0 && !is_preamble(rows[first + 1]) &&
        holds_names(rows[first + 1])) {
      return first + 1;
    }
    // What seemed a title may be the names in a comment, or names with gaps.
    if (first > 0 && (is_comment(rows[first - 1]) || rows[first - 1].cells.size() == sample_.width)) {
      const CsvRow above = uncommented(rows[first - 1]);
      const bool all_named = std::ranges::count(above.cells, "") == 0;
      if (above.cells.size() == sample_.width && (all_named || !is_comment(rows[first - 1])) && holds_names(above))
        return first - 1;
    }
    for (std::size_t r = 0; r < first; ++r) {
      if (is_comment(rows[r]) || rows[r].cells.size() == sample_.width) continue;
      file_.refuse("line ", rows[r].line, " has ", rows[r].cells.size(), " cells, but the rows below have ",
                   sample_.width, " and no header. If it is a title, set .skip_lines; else check .separator");
    }
    if (first < rows.size()) refuse_if_unclear(rows[first], first + 1 < rows.size() ? &rows[first + 1] : nullptr);
    return std::nullopt;
  }

  /// Where the caller says that there is a header: the first row that is as wide as the table.
  std::size_t find_promised() const {
    if (const auto marked = find_marked()) return *marked;
    const auto& rows = sample_.rows;
    const auto header =
        std::ranges::find_if(rows, [&](const CsvRow& row) { return uncommented(row).cells.size() == sample_.width; });
    if (header != rows.begin() && !holds_names(uncommented(*header))) {
      file_.refuse("line ", header[-1].line, " has ", header[-1].cells.size(), " cells, but the rows below have ",
                   sample_.width, ". If it is a title above the header, set .skip_lines; else check .separator");
    }
    return static_cast<std::size_t>(header - rows.begin());
  }

  bool is_used(std::size_t column) const { return used_[column]; }

  static CsvRow uncommented(CsvRow row) {
    if (!is_comment(row)) return row;
    row.cells[0].erase(0, row.cells[0].find_first_not_of("# "));
    if (row.cells[0].empty()) row.cells.erase(row.cells.begin());
    return row;
  }

 private:
  /// A header that pandas or R has marked as one, whatever its names look like.
  std::optional<std::size_t> find_marked() const {
    const auto& rows = sample_.rows;
    for (std::size_t r = 0; r + 1 < rows.size() && (r == 0 || is_preamble(rows[r - 1])); ++r) {
      const CsvRow& row = rows[r];
      const CsvRow& below = rows[r + 1];
      if (below.cells.size() != sample_.width) continue;
      const bool is_wide = row.cells.size() == sample_.width,
                 all_named = std::count(row.cells.begin() + 1, row.cells.end(), "") == 0;
      const bool over_index = is_wide && row.cells[0].empty() && below.cells[0] == "0" &&
                              (r + 2 == rows.size() || rows[r + 2].cells[0] == "1");
      const bool quoted_over_numbers = is_wide && row.quoted && !below.quoted && is_number(below.cells[0]) &&
                                       !is_missing(row.cells[0]) && row.cells[0].find(',') == std::string::npos;
      const bool over_row_names =
          row.cells.size() + 1 == sample_.width && row.quoted && below.quoted && !holds_names(below);
      if (all_named && (over_index || quoted_over_numbers || over_row_names)) return r;
    }
    return std::nullopt;
  }

  /// A title or note: it has another number of cells, or leaves at least half of them empty.
  bool is_preamble(const CsvRow& row) const {
    if (is_comment(row) || row.cells.size() != sample_.width) return true;
    std::size_t filled = 0;
    std::size_t expected = 0;
    for (std::size_t c = 0; c < sample_.width; ++c) {
      filled += used_[c] && !row.cells[c].empty() ? 1 : 0;
      expected += used_[c] ? 1 : 0;
    }
    return 2 * filled <= expected && filled < expected;
  }

  struct Counts {
    std::size_t words = 0;
    std::size_t numbers = 0;
  };

  Counts count_over_numeric_columns(const CsvRow& row) const {
    Counts counts;
    for (std::size_t c = 0; c < sample_.width; ++c) {
      if (numeric_[c] && !is_missing(row.cells[c])) ++(is_number(row.cells[c]) ? counts.numbers : counts.words);
    }
    return counts;
  }

  /// pandas names columns 0, 1, 2, ... when it is given no names.
  static bool counts_up(const CsvRow& row, std::size_t from) {
    for (std::size_t c = from; c < row.cells.size(); ++c) {
      if (row.cells[c] != std::to_string(c - from)) return false;
    }
    return row.cells.size() > from + 1;
  }

  bool holds_names(const CsvRow& row) const {
    if (row.cells[0].empty() && counts_up(row, 1)) return true;
    if (std::ranges::count(numeric_, true) == 0) return std::ranges::none_of(row.cells, is_number);
    const Counts counts = count_over_numeric_columns(row);
    return counts.words > counts.numbers;
  }

  void refuse_if_unclear(const CsvRow& row, const CsvRow* below) const {
    const auto has_fraction = [](const std::string& cell) { return cell.find_first_of(".,") != std::string::npos; };
    const bool over_fractions = below != nullptr && std::ranges::any_of(below->cells, has_fraction);
    const bool numbered = (counts_up(row, 0) && (over_fractions || sample_.width > 2)) ||
                          (row.cells == std::vector<std::string>{"0"} && over_fractions);
    for (std::size_t c = 0; c < sample_.width; ++c) {
      if (!numbered && (!numeric_[c] || is_missing(row.cells[c]) || is_number(row.cells[c]))) continue;
      file_.refuse("line ", row.line, ", column ", c + 1, ": \"", shortened(row.cells[c], 40),
                   "\" makes it unclear whether this line is a header or data. Set .header to true or false");
    }
  }

  const FileContext& file_;
  const Sample& sample_;
  std::vector<bool> numeric_;
  std::vector<bool> used_;
};

}  // namespace

bool is_comment(const CsvRow& row) {
  const std::string& first = row.cells.front();
  return first.starts_with("# ") || (first == "#" && row.spaced) ||
         (first.starts_with('#') && row.cells.size() == 1 && !is_missing(first) && !first.ends_with('!'));
}

CsvLayout find_layout(const FileContext& file, std::string_view text, const io::CsvOptions& options) {
  const char separator = options.separator ? *options.separator : find_separator(file, text, options);
  const Sample sample = take_sample(file, text, separator, options.skip_lines, false);
  if (sample.width == 0) file.refuse("the file has no rows");
  const HeaderSearch search(file, sample);

  std::optional<std::size_t> header;
  if (!options.header) {
    header = search.find();
  } else if (*options.header) {
    header = search.find_promised();
  }

  CsvLayout layout{.separator = separator, .names = std::vector<std::string>(sample.width)};
  if (header) {
    layout.names = HeaderSearch::uncommented(sample.rows[*header]).cells;
    if (layout.names.size() < sample.width) layout.names.emplace(layout.names.begin());  // R gives its row names none.
    layout.first_data_line = sample.rows[*header].line + 1;
    layout.has_row_index = sample.width > 1 && layout.names[0].empty() && search.is_used(0);
  }
  // A column with no name and no values is a margin, or comes from a separator at the end of each line.
  for (std::size_t c = layout.has_row_index ? 1 : 0, position = 0; c < sample.width; ++c) {
    const auto filled = [&](const CsvRow& row) {
      return row.line >= layout.first_data_line && !is_comment(row) && c < row.cells.size() && !row.cells[c].empty();
    };
    const bool edge = c == 0 || c + 1 == sample.width || header;
    if (layout.names[c].empty() && (!edge || std::ranges::any_of(sample.rows, filled)))
      layout.names[c] = std::to_string(position);
    if (!layout.names[c].empty()) ++position;
  }
  return layout;
}

}  // namespace pullback::detail
