#include "io/table.hpp"

#include <pullback/creation.hpp>
#include <pullback/io.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/escape.hpp"
#include "core/failure.hpp"
#include "io/csv_numbers.hpp"

namespace pullback {

using namespace detail;

std::size_t detail::find_column(const std::vector<std::string>& columns, std::string_view name,
                                std::string_view caller) {
  for (const bool exact : {true, false}) {
    std::vector<std::size_t> matches;
    for (std::size_t c = 0; c < columns.size(); ++c) {
      if (!name.empty() && (exact ? columns[c] == name : equal_ignoring_case(columns[c], name))) matches.push_back(c);
    }
    if (matches.size() == 1) return matches[0];
    if (!matches.empty())
      fail(caller, "columns ", matches[0] + 1, " and ", matches[1] + 1, " are both named \"", name, "\"");
  }
  std::string known;
  for (const std::string& column : columns) known += known.empty() || column.empty() ? column : ", " + column;
  fail(caller, "there is no column \"", name, "\". The columns are: ", shortened(known, 400));
}

namespace {

io::Table columns_at(const io::Table& table, const std::vector<std::size_t>& positions) {
  io::Table part{.columns = {}, .values = take(table.values, tensor(positions), 1)};
  for (const std::size_t position : positions) {
    const std::string& name = part.columns.emplace_back(table.columns[position]);
    if (table.classes.contains(name)) part.classes[name] = table.classes.at(name);
  }
  return part;
}

}  // namespace

Tensor io::Table::column(std::string_view name) const {
  return take(values, full({}, find_column(columns, name, "column"), i64), 1);
}

io::Table io::Table::select(const std::vector<std::string>& names) const {
  std::vector<std::size_t> positions;
  positions.reserve(names.size());
  for (const std::string& name : names) positions.push_back(find_column(columns, name, "select"));
  return columns_at(*this, positions);
}

io::Table io::Table::without(const std::vector<std::string>& names) const {
  std::vector<bool> dropped(columns.size());
  for (const std::string& name : names) dropped[find_column(columns, name, "without")] = true;
  std::vector<std::size_t> positions;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (!dropped[c]) positions.push_back(c);
  }
  return columns_at(*this, positions);
}

}  // namespace pullback
