#include <algorithm>

#include "io/file.hpp"

namespace pullback::detail {
namespace {

[[noreturn]] void refuse_writing(const FileContext& file, const os::WriteFailure& failure) {
  file.refuse("cannot ", failure.action, ": ", failure.reason.message());
}

}  // namespace

void check_writable(const FileContext& file) {
  try {
    os::check_writable(file.path);
  } catch (const os::WriteFailure& failure) {
    refuse_writing(file, failure);
  }
}

void write_file(const FileContext& file, const FileContents& contents) {
  try {
    os::write_whole(file.path, contents);
  } catch (const os::WriteFailure& failure) {
    refuse_writing(file, failure);
  }
}

void write_file(const FileContext& file, std::span<const std::string_view> pieces) {
  std::uint64_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  write_file(file, FileContents{size, [&](const ByteSink& sink) { std::ranges::for_each(pieces, sink); }});
}

}  // namespace pullback::detail
