#include "io/table.hpp"

#include <pullback/creation.hpp>
#include <pullback/io.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/failure.hpp"
#include "text/escape.hpp"

namespace pullback {

using namespace detail;

namespace {

std::string loosely(std::string_view name) {
  std::string key(name.substr(name.starts_with("# ") ? 2 : 0));
  std::ranges::transform(key, key.begin(), lower_case);
  return key;
}

io::Table columns_at(const io::Table& table, const std::vector<std::size_t>& positions) {
  io::Table part{.columns = {}, .values = take(table.values, tensor(positions), 1)};
  for (const std::size_t position : positions) {
    const std::string& name = part.columns.emplace_back(table.columns[position]);
    if (table.classes.contains(name)) part.classes[name] = table.classes.at(name);
  }
  return part;
}

}  // namespace

ColumnIndex::ColumnIndex(const std::vector<std::string>& columns, std::string caller)
    : columns_(columns), caller_(std::move(caller)) {
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (columns[c].empty()) continue;
    exact_[columns[c]].push_back(c);
    loose_[loosely(columns[c])].push_back(c);
  }
}

std::size_t ColumnIndex::find(std::string_view name) const {
  for (const auto& [positions, key] : {std::pair{&exact_, std::string(name)}, {&loose_, loosely(name)}}) {
    const auto found = positions->find(key);
    if (found == positions->end()) continue;
    const std::vector<std::size_t>& matches = found->second;
    if (matches.size() > 1)
      fail(caller_, "columns ", matches[0] + 1, " and ", matches[1] + 1, " are both named \"", name, "\"");
    return matches[0];
  }
  std::string known;
  for (const std::string& column : columns_) known += known.empty() || column.empty() ? column : ", " + column;
  fail(caller_, "there is no column \"", name, "\". The columns are: ", shortened(known, 400),
       is_utf8(known) ? "" : ". The file's encoding is not UTF-8, and may be Windows-1252. Save it as UTF-8");
}

Tensor io::Table::column(std::string_view name) const {
  // One name is quicker to look for than all are to index.
  const bool is_plain = std::ranges::count(columns, name) == 1;
  const auto position = is_plain ? static_cast<std::size_t>(std::ranges::find(columns, name) - columns.begin())
                                 : ColumnIndex(columns, "column").find(name);
  return take(values, full({}, position, i64), 1);
}

io::Table io::Table::select(const std::vector<std::string>& names) const {
  std::vector<std::size_t> positions;
  positions.reserve(names.size());
  const ColumnIndex index(columns, "select");
  for (const std::string& name : names) positions.push_back(index.find(name));
  return columns_at(*this, positions);
}

io::Table io::Table::without(const std::vector<std::string>& names) const {
  std::vector<bool> dropped(columns.size());
  const ColumnIndex index(columns, "without");
  for (const std::string& name : names) dropped[index.find(name)] = true;
  std::vector<std::size_t> positions;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (!dropped[c]) positions.push_back(c);
  }
  return columns_at(*this, positions);
}

}  // namespace pullback
