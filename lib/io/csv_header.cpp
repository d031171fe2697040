// Finds a CSV file's header among its first rows, or says that it cannot.
#include <cmath>

#include "io/csv_layout.hpp"
#include "io/csv_numbers.hpp"

namespace pullback::detail {
namespace {

bool is_whole(const std::string& cell) { return !cell.empty() && cell.find_first_not_of("0123456789") == cell.npos; }
double value_in(const std::string& cell) {
  const double with_point = number_or_nan(cell, '.');
  return std::isnan(with_point) ? number_or_nan(cell, ',') : with_point;
}

bool counts_from(std::size_t first, const std::vector<std::string>& cells) {
  return std::ranges::all_of(cells, [&](const std::string& cell) { return cell == std::to_string(first++); });
}

class HeaderSearch {
 public:
  explicit HeaderSearch(const CsvSample& sample) : rows_(sample.rows), width_(sample.width) {
    // The later half of the sample is clear of any title, so it shows which columns hold numbers.
    for (std::size_t c = 0; c < width_; ++c) {
      const std::vector<std::string> cells = column(c, rows_.size() / 2);
      const auto numbers = std::ranges::count_if(cells, is_number);
      const auto missing = numbers == std::ssize(cells) ? 0 : std::ranges::count_if(cells, is_missing);
      const auto words = std::ssize(cells) - numbers - missing;
      numeric_.push_back(2 * numbers > words);
      used_.push_back(!std::ranges::all_of(cells, &std::string::empty));
    }
  }

  std::optional<CsvRow> find(const FileContext& file, bool is_promised) const {
    std::size_t first = 0;
    for (; first < rows_.size(); ++first) {
      if (has_default_names(first)) return rows_[first];
      if (auto marked = as_marked(first, is_promised)) return marked;
      if (!is_title(rows_[first])) break;
    }
    if (first < rows_.size() && holds_names(first, rows_[first])) return rows_[first];
    // A row with gaps, right above a row of names, is a title however full it is.
    if (first + 1 < rows_.size() && std::ranges::count(rows_[first].cells, "") > 0 && !is_title(rows_[first + 1]) &&
        holds_names(first + 1, rows_[first + 1]))
      return rows_[first + 1];
    // What seemed a title may be the names in a comment, or names with gaps.
    if (const CsvRow above = first == 0 ? CsvRow{} : uncommented(first - 1);
        above.cells.size() == width_ && holds_names(first - 1, above))
      return above;
    for (std::size_t r = 0; r < first; ++r) {
      if (rows_[r].cells.size() == width_ || (rows_[r].is_comment() && !is_promised)) continue;
      file.refuse("line ", rows_[r].line, " has ", rows_[r].cells.size(), " cells, but the rows below have ", width_,
                  ". If it is a title, set .skip_lines. If it names all but a first column of row numbers, set "
                  ".header. Else check .separator");
    }
    if (is_promised)
      return rows_[first < rows_.size() && (first == 0 || rows_[first - 1].is_comment()) ? first : first - 1];
    for (std::size_t r = 0; r <= first && r < rows_.size(); ++r) {
      if (may_stand_over_index(r) || (r == first && may_hold_names(r)))
        file.refuse("line ", rows_[r].line, " could be a header or data. Set .header to true or false");
    }
    return std::nullopt;
  }

 private:
  /// Its cells in the rows from `first` on that are as wide as the table.
  std::vector<std::string> column(std::size_t c, std::size_t first) const {
    std::vector<std::string> cells;
    for (const CsvRow& row : std::span(rows_).subspan(first)) {
      if (row.cells.size() == width_ && !row.is_comment()) cells.push_back(row.cells[c]);
    }
    return cells;
  }

  /// A title or note has another number of cells, or leaves at least half of them empty.
  bool is_title(const CsvRow& row) const {
    if (row.is_comment() || row.cells.size() != width_) return true;
    std::ptrdiff_t gaps = 0;
    for (std::size_t c = 0; c < width_; ++c) gaps += used_[c] && row.cells[c].empty() ? 1 : 0;
    return gaps > 0 && 2 * gaps >= std::ranges::count(used_, true);
  }

  /// NumPy puts "# " before its header, and writes spaces or long exponents below. Elsewhere that is part of a name.
  CsvRow uncommented(std::size_t r) const {
    CsvRow row = rows_[r];
    if (row.cells[0] == "#" && row.spaced) row.cells.erase(row.cells.begin());
    const std::string below = r + 1 < rows_.size() ? rows_[r + 1].cells[0] : "";
    if (row.is_comment() && below.size() > 8 && below[below.size() - 4] == 'e' && is_number(below))
      row.cells[0].erase(0, row.cells[0].find_first_not_of("# "));
    return row;
  }

  /// The cells after the empty ones that a row starts with, if it has both kinds and no other gap. pandas leaves such a
  /// cell above each level of its index.
  std::vector<std::string> names_beside_index(std::size_t r) const {
    const std::vector<std::string>& cells = rows_[r].cells;
    if (r + 1 == rows_.size() || cells.size() != width_ || !cells[0].empty()) return {};
    const auto first_name = std::ranges::find_if_not(cells, &std::string::empty);
    const bool ends_in_separator = cells.back().empty() && !used_.back();
    const auto end = cells.end() - (ends_in_separator ? 1 : 0);
    if (first_name >= end || std::any_of(first_name, end, is_missing)) return {};
    return {first_name, end};
  }

  /// Whether it is what pandas writes for columns with no names, as ",0,1", over an index in any order.
  bool has_default_names(std::size_t r) const {
    const std::vector<std::string> names = names_beside_index(r);
    if (names.empty() || rows_[r].cells[1].empty() || !counts_from(0, names)) return false;
    if (std::ranges::any_of(column(0, r + 1), is_missing)) return false;
    const bool has_numbers = std::ranges::count(numeric_, true) > 0;
    if (has_numbers && rows_[r + 1].cells.size() == width_ && holds_names(r + 1, rows_[r + 1])) return false;
    // A row of data whose first value is missing looks the same, if its columns hold such numbers.
    for (std::size_t c = 1; c <= names.size(); ++c) {
      if (std::ranges::count(column(c, r + 1), names[c - 1]) == 0) return true;
    }
    return false;
  }

  /// Whether its first cells may be empty because an index lies below them, and not because their values are missing.
  bool may_stand_over_index(std::size_t r) const {
    const std::vector<std::string> names = names_beside_index(r);
    if (names.empty() || !used_[0]) return false;
    if (counts_from(0, names)) return true;
    const std::vector<std::string> index = column(0, r + 1);
    if (std::ranges::any_of(index, is_missing)) return false;
    const auto is_label = [](const std::string& cell) {
      return !is_number(cell) || std::trunc(value_in(cell)) == value_in(cell);
    };
    return std::ranges::all_of(index, is_label) || std::ranges::all_of(names, is_label);
  }

  /// A header that pandas or R has marked as one, whatever its names look like.
  std::optional<CsvRow> as_marked(std::size_t r, bool is_promised) const {
    CsvRow row = rows_[r];
    if (r + 1 == rows_.size() || row.is_comment() || std::count(row.cells.begin() + 1, row.cells.end(), "") > 0)
      return std::nullopt;
    const CsvRow& below = rows_[r + 1];
    if (below.cells.size() != width_ || holds_names(r + 1, below)) return std::nullopt;
    const std::vector<std::string> left = column(0, r + 1);
    if (row.cells.size() == width_) {
      const bool over_index = row.cells[0].empty() && (counts_from(0, left) || (row.quoted && counts_from(1, left)));
      const bool over_numbers = row.quoted && !below.quoted && is_number(left[0]) && !is_missing(row.cells[0]) &&
                                row.cells[0].find(',') == std::string::npos;
      return over_index || over_numbers ? std::optional(row) : std::nullopt;
    }
    // R gives its row names no name. A separator may also end each line but the header's.
    const bool over_row_names =
        (row.quoted && below.quoted) || (!numeric_[0] && (width_ > 2 || is_promised)) ||
        (width_ > 2 && (counts_from(0, left) || counts_from(1, left))) ||
        (is_promised && std::ranges::all_of(left, is_whole) && (width_ > 2 || counts_from(1, left)));
    if (row.cells.size() + 1 != width_ || (used_.back() && !over_row_names)) return std::nullopt;
    if (!row.quoted && !is_promised && std::ranges::any_of(row.cells, is_number)) return std::nullopt;
    row.cells.emplace(used_.back() ? row.cells.begin() : row.cells.end());
    return row;
  }

  /// Whether it has words where the rows below have numbers, or in a table of text, words that do not come again.
  bool holds_names(std::size_t r, const CsvRow& row) const {
    std::ptrdiff_t balance = 0;
    for (std::size_t c = 0; c < width_; ++c) {
      if (numeric_[c] && !is_missing(row.cells[c])) balance += is_number(row.cells[c]) ? -1 : 1;
    }
    if (std::ranges::count(numeric_, true) > 0) return balance > 0;
    return std::ranges::none_of(row.cells, is_number) && std::ranges::count(column(0, r + 1), row.cells[0]) == 0;
  }

  /// Whether it is unlike the rows below in any way that a header is.
  bool may_hold_names(std::size_t r) const {
    std::vector<std::string> numbers;
    std::ptrdiff_t fractions = 0;
    bool stands_apart = true;
    for (std::size_t c = 0; c < width_ && r + 1 < rows_.size(); ++c) {
      const std::string& cell = rows_[r].cells[c];
      const std::vector<std::string> below = column(c, r + 1);
      if (is_missing(cell) || below.empty()) continue;
      const bool is_like_below = std::ranges::count(below, cell) > 0 ||
                                 (cell.size() == below[0].size() && cell.find_first_of("0123456789") != cell.npos);
      if (numeric_[c] ? !is_number(cell) : !is_like_below) return true;
      if (!numeric_[c]) continue;
      numbers.push_back(cell);
      double low = HUGE_VAL, high = -HUGE_VAL;
      for (const std::string& other : below) {
        low = std::fmin(low, value_in(other));
        high = std::fmax(high, value_in(other));
        fractions += other.find_first_of(".,") != other.npos ? 1 : -1;
      }
      stands_apart = stands_apart && std::max(low - value_in(cell), value_in(cell) - high) >
                                         10 * (below.size() > 2 ? high - low : high - low + 1);
    }
    if (numbers.empty() || stands_apart) return !numbers.empty();
    if (!std::ranges::all_of(numbers, is_whole) || std::ranges::adjacent_find(numbers) != numbers.end()) return false;
    const auto is_year = [](const std::string& cell) { return cell.size() == 4 && cell >= "1800" && cell < "2200"; };
    return fractions > 0 || (numbers.size() > 2 && counts_from(0, numbers)) ||
           (numbers.size() > 1 && std::ranges::all_of(numbers, is_year));
  }

  const std::vector<CsvRow>& rows_;
  std::size_t width_;
  std::vector<bool> numeric_, used_;
};

}  // namespace

std::optional<CsvRow> find_header(const FileContext& file, const CsvSample& sample, bool is_promised) {
  return HeaderSearch(sample).find(file, is_promised);
}

}  // namespace pullback::detail
