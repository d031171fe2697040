#include "io/csv_rows.hpp"

#include <cstdlib>

namespace pullback::detail {
namespace {

constexpr std::size_t most_cell_bytes = std::size_t{1} << 20, most_cells = 1'000'000;

/// Also drops the no-break spaces that come with text pasted from web pages.
std::string_view trimmed(std::string_view text) {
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
  const bool is_error = first.find_first_not_of("#ABCDEFGHIJKLMNOPQRSTUVWXYZ/0_!?") == first.npos && first != "#";
  return first.starts_with("# ") || (first == "#" && spaced) ||
         (first.starts_with('#') && cells.size() == 1 && !is_error);
}

CsvRows::CsvRows(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines)
    : file_(file), text_(text), separator_(separator) {
  csv_init(&parser_, 0);
  csv_set_delim(&parser_, static_cast<unsigned char>(separator));
  csv_set_blk_size(&parser_, std::size_t{64} << 10);
  csv_set_realloc_func(&parser_, [](void* block, std::size_t bytes) {
    return bytes > most_cell_bytes ? nullptr : std::realloc(block, bytes);
  });
  while (lines_taken_ < skip_lines && !text_.empty()) take_line();
}

std::string_view CsvRows::take_line() {
  const std::string_view line(text_.begin(),
                              std::ranges::find_if(text_, [](char c) { return c == '\n' || c == '\r'; }));
  text_.remove_prefix(std::min(text_.size(), line.size() + (text_.substr(line.size()).starts_with("\r\n") ? 2 : 1)));
  ++lines_taken_;
  return line;
}

const CsvRow* CsvRows::next() {
  if (text_.empty()) return nullptr;
  const auto on_cell = [](void* bytes, std::size_t size, void* self) {
    auto& rows = *static_cast<CsvRows*>(self);
    if ((size == 0 && rows.separator_ == ' ') || rows.row_.cells.size() > most_cells) return;
    rows.row_.cells.emplace_back(trimmed({static_cast<const char*>(bytes), size}));
  };
  const auto on_row = [](int /*terminator*/, void* self) { static_cast<CsvRows*>(self)->row_ended_ = true; };

  row_.line = lines_taken_ + 1;
  row_.cells.clear();
  row_.quoted = text_.starts_with('"');
  row_.spaced = separator_ == ' ';
  // In the comments at the top of a file, a quote means nothing.
  in_comments_ = in_comments_ && text_.starts_with("# ");
  csv_set_quote(&parser_, in_comments_ ? '\0' : '"');
  // Fed a line at a time, so that each row knows where it starts. A quoted cell may span several.
  for (row_ended_ = false; !row_ended_;) {
    if (text_.empty()) file_.refuse("line ", row_.line, ": a quote is opened and never closed");
    // A quote inside a cell is text, as in 32" TV. But one that is never closed must not swallow rows unseen.
    csv_set_opts(&parser_, CSV_REPALL_NL | (lines_taken_ < row_.line ? 0 : CSV_STRICT));
    line_ = take_line();
    if (row_.spaced) std::ranges::replace(line_, '\t', ' ');
    line_ += '\n';
    if (csv_parse(&parser_, line_.data(), line_.size(), on_cell, on_row, this) == line_.size()) continue;
    if (csv_error(&parser_) != CSV_EPARSE)
      file_.refuse("line ", row_.line, ": a cell is longer than the limit of 1 MiB");
    file_.refuse("line ", row_.line,
                 ": a quote is opened and not closed. Quote the whole cell, and double the quotes in it");
  }
  if (row_.cells.size() > most_cells)
    file_.refuse("line ", row_.line, ": there are more than the limit of ", most_cells, " columns");
  if (row_.cells.empty()) row_.cells.emplace_back();
  return &row_;
}

}  // namespace pullback::detail
