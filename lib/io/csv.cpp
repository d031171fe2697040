// Reads the cells of a CSV file into a table.
#include <algorithm>
#include <map>
#include <pullback/creation.hpp>
#include <pullback/io.hpp>

#include "core/escape.hpp"
#include "io/csv_layout.hpp"
#include "io/csv_numbers.hpp"
#include "io/table.hpp"

namespace pullback::io {

using namespace detail;

namespace {

struct Column {
  std::size_t position;
  bool is_label = false;
  std::map<std::string, std::size_t> classes{};  ///< Numbered as first met.
};

class TableReader {
 public:
  TableReader(const FileContext& file, std::string_view text, const CsvOptions& options)
      : file_(file), text_(text), options_(options), layout_(find_layout(file, text, options)) {
    choose_columns();
    decimal_ = options.decimal ? *options.decimal : find_decimal_mark();
  }

  Table read() {
    std::vector<double> values;
    for_each_row([&](const CsvRow& row) {
      for (Column& column : columns_)
        values.push_back(column.is_label ? read_label(row, column) : read_number(row, column));
      return true;
    });
    if (values.empty()) file_.refuse("there are no rows of data");
    Table table;
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      const std::string& name = table.columns.emplace_back(layout_.names[columns_[c].position]);
      if (columns_[c].is_label) table.classes[name] = sort_classes(c, values);
    }
    table.values = tensor(values, {values.size() / columns_.size(), columns_.size()});
    return table;
  }

 private:
  void choose_columns() {
    const std::string caller = sentence(file_.caller, ": ", file_.path);
    for (const std::string& name : options_.columns) columns_.push_back({find_column(layout_.names, name, caller)});
    for (std::size_t c = 0; options_.columns.empty() && c < layout_.names.size(); ++c) {
      if (!layout_.names[c].empty()) columns_.push_back({c});
    }
    for (const std::string& name : options_.labels) {
      const std::size_t position = find_column(layout_.names, name, caller);
      if (std::ranges::find(columns_, position, &Column::position) == columns_.end()) columns_.push_back({position});
      for (Column& column : columns_) column.is_label |= column.position == position;
    }
  }

  /// Visits the rows of data until `visit` returns false.
  template <class Visit>
  void for_each_row(Visit visit) const {
    const std::size_t width = layout_.names.size();
    CsvRows rows(file_, text_, layout_.separator, options_.skip_lines);
    std::size_t unclear_line = 0;
    while (const CsvRow* row = rows.next()) {
      if (row->line < layout_.first_data_line) continue;
      // In a table of one column, "" is a missing value, while a line with nothing on it is still blank.
      const bool has_empty_cells = row->is_blank() && row->cells.size() == width && (width > 1 || row->quoted);
      if (has_empty_cells && !options_.keep_empty_rows.value_or(width == 1)) {
        if (options_.missing && !options_.keep_empty_rows) unclear_line = row->line;
        continue;
      }
      if (row->is_blank() ? !has_empty_cells : is_comment(*row) && !starts_with_label(*row)) continue;
      if (unclear_line != 0)
        file_.refuse("line ", unclear_line,
                     " may be a blank row, or one whose values are all missing. Set .keep_empty_rows to true or false");
      for (std::size_t c = 0; c < std::max(width, row->cells.size()); ++c) {
        const bool expected = c < width && (!layout_.names[c].empty() || (c == 0 && layout_.has_row_index));
        if (expected ? c < row->cells.size() : c >= row->cells.size() || row->cells[c].empty()) continue;
        if (row->cells.size() == width)
          file_.refuse("line ", row->line, ", column ", c + 1, ": a value stands in a column that is empty above");
        file_.refuse("line ", row->line, " has ", row->cells.size(), " cells, but the table has ", width, " columns");
      }
      if (!visit(*row)) return;
    }
  }

  /// Such a row is data even if it starts like a comment.
  bool starts_with_label(const CsvRow& row) const {
    const auto first = std::ranges::find(columns_, std::size_t{0}, &Column::position);
    return layout_.first_data_line > 0 && row.cells.size() == layout_.names.size() &&
           (first == columns_.end() || first->is_label);
  }

  template <class... Parts>
  [[noreturn]] void refuse_cell(const CsvRow& row, const Column& column, const Parts&... parts) const {
    file_.refuse("line ", row.line, ", column ", column.position + 1, " (",
                 shortened(layout_.names[column.position], 40), "): \"", shortened(row.cells[column.position], 40),
                 "\" ", parts...);
  }

  /// The first cell that only one mark can read decides. Without one, a point is the mark, except beside semicolons.
  char find_decimal_mark() const {
    std::optional<char> mark;
    for_each_row([&](const CsvRow& row) {
      for (const Column& column : columns_) {
        const std::string& cell = row.cells[column.position];
        if (mark || column.is_label || cell.find_first_of(".,") == std::string::npos) continue;
        const bool with_point = parse_number(cell, '.').has_value();
        if (with_point != parse_number(cell, ',').has_value()) mark = with_point ? '.' : ',';
      }
      return !mark;
    });
    return mark.value_or(layout_.separator == ';' ? unknown_mark : '.');
  }

  double read_number(const CsvRow& row, const Column& column) const {
    const std::string& cell = row.cells[column.position];
    // Reading 1,234 as a thousand times what was meant would pass unseen, so that takes the caller's word.
    const auto is_other_mark = [&](char c) { return (c == '.' || c == ',') && c != decimal_; };
    if (!options_.decimal && std::ranges::any_of(cell, is_other_mark) && reads_two_ways(cell)) {
      refuse_cell(row, column, "may hold a decimal mark or a thousands mark. Set .decimal to '.' or ','");
    }
    if (const auto value = parse_number(cell, decimal_ == ',' ? ',' : '.')) return *value;
    if (is_missing(cell)) return read_missing(row, column);
    if (options_.unreadable) return *options_.unreadable;
    if (is_number(cell))
      refuse_cell(row, column, "does not use the file's decimal mark, '", std::string(1, decimal_), "'");
    refuse_cell(row, column,
                "is not a number. Mend it, leave the column out with .columns, or read it as classes with .labels");
  }

  double read_missing(const CsvRow& row, const Column& column) const {
    if (!options_.missing)
      refuse_cell(row, column, "is a missing value. Fill it in, or say what it becomes with .missing");
    return *options_.missing;
  }

  double read_label(const CsvRow& row, Column& column) const {
    const std::string& cell = row.cells[column.position];
    if (cell.empty() || (cell == "NA" && options_.missing)) {
      if (!options_.missing)
        refuse_cell(row, column, "is a missing label. Fill it in, or say what it becomes with .missing");
      return no_class;
    }
    return static_cast<double>(column.classes.try_emplace(cell, column.classes.size()).first->second);
  }

  /// Renumbers a column's classes by sorted name, so that the order of the rows does not matter.
  std::vector<std::string> sort_classes(std::size_t column, std::vector<double>& values) const {
    std::vector<std::string> names;
    std::vector<double> renumbered(columns_[column].classes.size());
    for (const auto& [name, first_number] : columns_[column].classes) {
      renumbered[first_number] = static_cast<double>(names.size());
      names.push_back(name);
    }
    for (std::size_t i = column; i < values.size(); i += columns_.size())
      values[i] = values[i] == no_class ? *options_.missing : renumbered[static_cast<std::size_t>(values[i])];
    return names;
  }

  static constexpr char unknown_mark = '?';
  static constexpr double no_class = -1;

  const FileContext& file_;
  std::string_view text_;
  const CsvOptions& options_;
  CsvLayout layout_;
  std::vector<Column> columns_;
  char decimal_ = '.';
};

}  // namespace

Table read_csv(const std::string& path, const CsvOptions& options) {
  const FileContext file{"read_csv", path};
  if (options.decimal && options.decimal != '.' && options.decimal != ',') file.refuse(".decimal must be '.' or ','");
  const std::string bytes = read_file(file);
  if (bytes.find('\0') != std::string::npos)
    file.refuse("it holds zero bytes, so it is binary or UTF-16. Save it as CSV in UTF-8");
  const std::string_view byte_order_mark = "\xEF\xBB\xBF";
  const std::string_view text =
      std::string_view(bytes).substr(bytes.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  return TableReader(file, text, options).read();
}

}  // namespace pullback::io
