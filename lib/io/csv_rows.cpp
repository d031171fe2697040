#include "io/csv_rows.hpp"

#include <algorithm>
#include <cstdlib>

namespace pullback::detail {
namespace {

constexpr std::size_t most_cell_bytes = std::size_t{1} << 20;
constexpr std::size_t most_cells = 1'000'000;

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

bool CsvRow::is_blank() const { return std::ranges::all_of(cells, &std::string::empty); }

CsvRows::CsvRows(const FileContext& file, std::string_view text, char separator, std::size_t skip_lines)
    : file_(file), text_(text), separator_(separator) {
  csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&parser_, static_cast<unsigned char>(separator));
  csv_set_blk_size(&parser_, std::size_t{64} << 10);
  csv_set_realloc_func(&parser_, [](void* block, std::size_t bytes) {
    return bytes > most_cell_bytes ? nullptr : std::realloc(block, bytes);
  });
  while (lines_taken_ < skip_lines && !text_.empty()) take_line();
}

std::string_view CsvRows::take_line() {
  const auto length = static_cast<std::size_t>(
      std::ranges::find_if(text_, [](char c) { return c == '\n' || c == '\r'; }) - text_.begin());
  const std::string_view line = text_.substr(0, length);
  text_.remove_prefix(std::min(text_.size(), length + (text_.substr(length).starts_with("\r\n") ? 2 : 1)));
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
    for (const std::string_view piece : {take_line(), std::string_view("\n")}) {
      if (csv_parse(&parser_, piece.data(), piece.size(), on_cell, on_row, this) == piece.size()) continue;
      if (csv_error(&parser_) != CSV_EPARSE)
        file_.refuse("line ", row_.line, ": a cell is longer than the limit of 1 MiB");
      file_.refuse("line ", lines_taken_,
                   ": a quote stands inside a cell. Quote the whole cell, and double the quotes in it");
    }
  }
  if (row_.cells.size() > most_cells)
    file_.refuse("line ", row_.line, ": there are more than the limit of ", most_cells, " columns");
  if (row_.cells.empty()) row_.cells.emplace_back();
  return &row_;
}

}  // namespace pullback::detail
