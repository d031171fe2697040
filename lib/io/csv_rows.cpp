#include "io/csv_rows.hpp"

namespace pullback::detail {
namespace {

constexpr std::size_t most_cell_bytes = std::size_t{1} << 20, most_cells = 1'000'000;

bool is_blank_symbol(char symbol) { return symbol == ' ' || symbol == '\t'; }

/// Also drops the no-break spaces that come with text pasted from web pages.
std::string_view trimmed(std::string_view text) {
  const auto is_visible_ascii = [](char symbol) { return symbol > ' ' && symbol <= '~'; };
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back()))) return text;
  for (std::size_t size = SIZE_MAX; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\u00A0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace

bool CsvRow::is_comment() const {
  const std::string& first = cells.front();
  if (!first.starts_with('#')) return false;
  const bool is_error = first.find_first_not_of("#ABCDEFGHIJKLMNOPQRSTUVWXYZ/0_!?") == first.npos && first != "#";
  return first.starts_with("# ") || (first == "#" && spaced) || (cells.size() == 1 && !is_error);
}

CsvRows::CsvRows(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines)
    : file_(file), text_(text), separator_(separator) {
  while (lines_taken_ < skip_lines && !text_.empty()) take_line();
}

std::string_view CsvRows::take_line() {
  const std::string_view line(text_.begin(),
                              std::ranges::find_if(text_, [](char c) { return c == '\n' || c == '\r'; }));
  text_.remove_prefix(std::min(text_.size(), line.size() + (text_.substr(line.size()).starts_with("\r\n") ? 2 : 1)));
  ++lines_taken_;
  return line;
}

std::size_t CsvRows::leading_blanks() const {
  const auto is_blank = [&](char symbol) { return is_blank_symbol(symbol) && !is_separator(symbol); };
  return static_cast<std::size_t>(std::ranges::find_if_not(line_, is_blank) - line_.begin());
}

// A quote inside a cell is text, as in 32" TV. But one that is never closed must not swallow rows unseen, so a row
// that spans several lines may have none.
void CsvRows::check_stray_quote() const {
  if (!spans_lines()) return;
  file_.refuse("line ", row_.line,
               ": a quote is opened and not closed. Quote the whole cell, and double the quotes in it");
}

void CsvRows::check_cell_size(std::size_t bytes) const {
  if (bytes > most_cell_bytes) file_.refuse("line ", row_.line, ": a cell is longer than the limit of 1 MiB");
}

std::string_view CsvRows::take_plain_cell() {
  const auto first_blank = [&] { return std::ranges::find_if(line_, is_blank_symbol) - line_.begin(); };
  const std::string_view cell =
      line_.substr(0, row_.spaced ? static_cast<std::size_t>(first_blank()) : line_.find(separator_));
  line_.remove_prefix(cell.size());
  check_cell_size(cell.size());
  if (spans_lines() && cell.find('"') != std::string_view::npos) check_stray_quote();
  return cell;
}

std::string_view CsvRows::take_quoted_cell() {
  unquoted_.clear();
  line_.remove_prefix(1);
  while (true) {
    const std::size_t quote = line_.find('"');
    check_cell_size(unquoted_.size() + std::min(quote, line_.size()));
    unquoted_ += line_.substr(0, quote);
    if (quote == std::string_view::npos) {
      if (text_.empty()) file_.refuse("line ", row_.line, ": a quote is opened and never closed");
      unquoted_ += '\n';
      line_ = take_line();
      continue;
    }
    line_.remove_prefix(quote + 1);
    const std::string_view after = line_.substr(leading_blanks());
    if (after.empty() || is_separator(after.front())) {
      line_ = after;
      return unquoted_;
    }
    unquoted_ += '"';
    if (line_.starts_with('"')) {
      line_.remove_prefix(1);
    } else {
      check_stray_quote();
    }
  }
}

const CsvRow* CsvRows::next() {
  if (text_.empty()) return nullptr;
  row_.line = lines_taken_ + 1;
  row_.cells.clear();
  row_.quoted = text_.starts_with('"');
  row_.spaced = separator_ == ' ';
  // In the comments at the top of a file, a quote means nothing.
  in_comments_ = in_comments_ && text_.starts_with("# ");
  for (line_ = take_line();; line_.remove_prefix(1)) {
    line_.remove_prefix(leading_blanks());
    const std::string_view cell = line_.starts_with('"') && !in_comments_ ? take_quoted_cell() : take_plain_cell();
    if (!cell.empty() || !row_.spaced) row_.cells.emplace_back(trimmed(cell));
    if (row_.cells.size() > most_cells)
      file_.refuse("line ", row_.line, ": there are more than the limit of ", most_cells, " columns");
    if (line_.empty()) break;
  }
  if (row_.cells.empty()) row_.cells.emplace_back();
  return &row_;
}

}  // namespace pullback::detail
