// Reads the cells of a CSV file into a table.
#include <cmath>
#include <pullback/creation.hpp>

#include "io/csv_layout.hpp"
#include "io/csv_numbers.hpp"
#include "io/table.hpp"
#include "text/escape.hpp"

namespace pullback::io {

using namespace detail;

namespace {

struct Column {
  std::size_t position;
  bool is_label = false;
  const std::vector<std::string>* given = nullptr;  ///< The caller's classes.
  std::map<std::string, std::size_t> classes{};     ///< Else they are numbered as first met.
};

class TableReader {
 public:
  TableReader(const FileContext& file, std::string_view text, const CsvOptions& options)
      : file_(file), text_(text), options_(options), layout_(find_layout(file, text, options)) {
    choose_columns();
    const std::optional<char> mark = options.decimal ? options.decimal : find_decimal_mark();
    decimal_ = mark.value_or('.');
    is_mark_known_ = mark || layout_.separator != ';';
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
      const std::string& name = table.columns.emplace_back(checked_text(layout_.names[columns_[c].position]));
      if (columns_[c].is_label) table.classes[name] = number_classes(c, values);
    }
    table.values = tensor(values, {values.size() / columns_.size(), columns_.size()});
    return table;
  }

 private:
  void choose_columns() {
    const ColumnIndex index(layout_.names, sentence(file_.caller, ": ", file_.path));
    for (const std::string& name : options_.columns) columns_.push_back({index.find(name)});
    for (std::size_t c = 0; options_.columns.empty() && c < layout_.names.size(); ++c) {
      if (!layout_.names[c].empty()) columns_.push_back({c});
    }
    std::map<std::size_t, Column> labels;
    for (const std::string& name : options_.labels) {
      const std::size_t at = index.find(name);
      labels[at] = {at, true};
      if (!options_.columns.empty() && std::ranges::count(columns_, at, &Column::position) == 0)
        columns_.push_back({at});
    }
    for (const auto& [name, classes] : options_.classes) {
      Column& column = labels[index.find(name)] = {index.find(name), true, &classes};
      for (const std::string& text : classes) column.classes.emplace(text, column.classes.size());
      if (column.classes.size() < classes.size()) file_.refuse("a class of \"", name, "\" is given twice");
    }
    for (Column& column : columns_) {
      if (const auto label = labels.find(column.position); label != labels.end()) column = label->second;
    }
  }

  void check_width(const CsvRow& row) const {
    const std::size_t width = layout_.names.size();
    for (std::size_t c = 0; c < std::max(width, row.cells.size()); ++c) {
      const bool expected = c < width && (!layout_.names[c].empty() || (c == 0 && layout_.has_row_index));
      const bool is_there = c < row.cells.size();
      const bool fits = expected ? is_there : !is_there || row.cells[c].empty();
      if (fits) continue;
      if (row.cells.size() == width)
        file_.refuse("line ", row.line, ", column ", c + 1, ": a value stands in a column that is empty above");
      file_.refuse("line ", row.line, " has ", row.cells.size(), " cells, but the table has ", width, " columns");
    }
  }

  /// Visits the rows of data until `visit` returns false.
  void for_each_row(auto visit) const {
    const std::size_t width = layout_.names.size();
    const auto first = std::ranges::find(columns_, std::size_t{0}, &Column::position);
    const bool starts_with_text = layout_.first_data_line > 0 && (first == columns_.end() || first->is_label);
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
      if (row->is_blank() && !has_empty_cells) continue;
      const bool may_be_data = starts_with_text && row->cells.size() == width;
      if (row->is_comment() && !may_be_data) continue;
      if (unclear_line != 0)
        file_.refuse("line ", unclear_line,
                     " may be a blank row, or one whose values are all missing. Set .keep_empty_rows");
      check_width(*row);
      if (!visit(*row)) return;
    }
  }

  const std::string& checked_text(const std::string& text) const {
    if (is_utf8(text)) return text;
    file_.refuse("the encoding of \"", shortened(text, 40),
                 "\" is not UTF-8, and may be Windows-1252. Save it as UTF-8");
  }

  [[noreturn]] void refuse_cell(const CsvRow& row, const Column& column, std::string_view fault) const {
    file_.refuse("line ", row.line, ", column ", column.position + 1, " (",
                 shortened(layout_.names[column.position], 40), "): \"",
                 shortened(checked_text(row.cells[column.position]), 40), "\" ", fault);
  }

  /// The first cell that only one mark can read decides. Without one, a point is the mark, except beside semicolons.
  std::optional<char> find_decimal_mark() const {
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
    return mark;
  }

  double read_number(const CsvRow& row, const Column& column) const {
    const std::string& cell = row.cells[column.position];
    const std::optional<double> value = parse_number(cell, decimal_);
    // Reading 1,234 as a thousand times what was meant would pass unseen, so that takes the caller's word.
    const char other = decimal_ == ',' ? '.' : ',';
    if (value && !options_.decimal && (!is_mark_known_ || cell.find(other) != cell.npos) &&
        parse_number(cell, other).value_or(*value) != *value)
      refuse_cell(row, column, "may hold a decimal mark or a thousands mark. Set .decimal to '.' or ','");
    if (value || is_missing(cell)) return value ? *value : read_missing(row, column);
    if (is_number(cell)) refuse_cell(row, column, "does not use the file's decimal mark. Mend it, or check .decimal");
    if (options_.unreadable) return *options_.unreadable;
    refuse_cell(row, column, "is not a number. Mend it, leave it out with .columns, or read classes with .labels");
  }

  double read_missing(const CsvRow& row, const Column& column) const {
    if (options_.missing) return *options_.missing;
    refuse_cell(row, column,
                sentence("is a missing value. Fill it in, or say what it becomes with .missing",
                         column.is_label ? ". If it is a class, list it in .classes" : ""));
  }

  double read_label(const CsvRow& row, Column& column) const {
    const std::string& cell = row.cells[column.position];
    if (const auto known = column.classes.find(cell); known != column.classes.end())
      return static_cast<double>(known->second);
    if (is_missing(cell) && cell != "-" && !equal_ignoring_case(cell, "none")) {
      read_missing(row, column);
      return no_class;
    }
    if (column.given != nullptr) refuse_cell(row, column, "is not among the classes that were given");
    return static_cast<double>(column.classes.emplace(checked_text(cell), column.classes.size()).first->second);
  }

  /// Classes that were not given are sorted, numbers first and by value, so that the order of rows does not matter.
  std::vector<std::string> number_classes(std::size_t c, std::vector<double>& values) const {
    const Column& column = columns_[c];
    std::vector<std::string> names = column.given != nullptr ? *column.given : std::vector<std::string>{};
    if (column.given == nullptr) {
      for (const auto& entry : column.classes) names.push_back(entry.first);
      std::ranges::stable_sort(names, {}, [&](auto& name) { return parse_number(name, decimal_).value_or(HUGE_VAL); });
    }
    std::vector<double> renumbered(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) renumbered[column.classes.at(names[i])] = static_cast<double>(i);
    for (std::size_t i = c; i < values.size(); i += columns_.size())
      values[i] = values[i] == no_class ? *options_.missing : renumbered[static_cast<std::size_t>(values[i])];
    return names;
  }

  static constexpr double no_class = -1;
  const FileContext& file_;
  std::string_view text_;
  const CsvOptions& options_;
  CsvLayout layout_;
  std::vector<Column> columns_;
  char decimal_ = '.';
  bool is_mark_known_ = true;
};

}  // namespace

Table read_csv(const std::string& path, const CsvOptions& options) {
  const FileContext file{"read_csv", path};
  if (options.decimal && options.decimal != '.' && options.decimal != ',') file.refuse(".decimal must be '.' or ','");
  const std::string bytes = UnpackedFile(file).read_all();
  if (bytes.find('\0') != bytes.npos) file.refuse("it holds zero bytes, so it is binary or UTF-16. Save it as UTF-8");
  return TableReader(file, std::string_view(bytes).substr(bytes.starts_with("\uFEFF") ? 3 : 0), options).read();
}

}  // namespace pullback::io
