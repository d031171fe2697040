#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "io/file.hpp"

namespace pullback::detail {

void FileContext::refuse_to(std::string_view action) const {
  refuse("cannot ", action, ": ", std::generic_category().message(errno));
}

os::FileStatus status_of_opened(const FileContext& file, const os::Descriptor& descriptor) {
  const std::optional<os::FileStatus> status = descriptor.is_open() ? os::status_of(descriptor) : std::nullopt;
  if (!status) file.refuse_to("open");
  return *status;
}

std::string read_file(const FileContext& file) {
  const os::Descriptor descriptor = os::open_to_read(file.path);
  const std::size_t expected = status_of_opened(file, descriptor).size;
  std::string bytes;
  // One byte more than the size shows the end at once. A pipe has no size, and grows as it is read.
  const std::size_t limit = std::max<std::size_t>(expected, most_buffered_bytes);
  for (std::size_t filled = 0;;) {
    if (filled > limit) file.refuse("it gave more than the limit of 8 GiB for a pipe. Save it to a file first");
    if (filled == bytes.size()) bytes.resize(std::min(std::max({expected, 2 * filled, std::size_t{4096}}), limit) + 1);
    const std::int64_t count = os::read_next(descriptor, bytes.data() + filled, bytes.size() - filled);
    if (count < 0) file.refuse_to("read");
    filled += static_cast<std::size_t>(count);
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
  }
}

UnpackedFile::UnpackedFile(const FileContext& file) : file_(file), stream_(nullptr, gzclose) {
  os::Descriptor descriptor = os::open_to_read(file.path);
  stored_bytes_ = status_of_opened(file, descriptor).size;
  stream_.reset(gzdopen(descriptor.number(), "rb"));
  if (stream_ == nullptr) file.refuse_to("open");
  descriptor.release();
}

std::string UnpackedFile::read_up_to(std::size_t count) {
  constexpr std::size_t piece = std::size_t{1} << 20;
  std::string bytes;
  bytes.reserve(std::min(count, stored_bytes_ + piece));
  while (bytes.size() < count) {
    const std::size_t filled = bytes.size();
    bytes.resize(std::min(count, filled + piece));
    const std::size_t asked = bytes.size() - filled;
    const int got = gzread(stream_.get(), bytes.data() + filled, static_cast<unsigned>(asked));
    int status = Z_OK;
    gzerror(stream_.get(), &status);
    if (status == Z_ERRNO) file_.refuse_to("read");
    if (status != Z_OK) file_.refuse("the gzip data is ", status == Z_BUF_ERROR ? "truncated" : "damaged");
    bytes.resize(filled + static_cast<std::size_t>(got));
    if (static_cast<std::size_t>(got) < asked) break;
  }
  return bytes;
}

std::string UnpackedFile::read_all() {
  std::string bytes = stored_bytes_ > most_buffered_bytes ? "" : read_up_to(most_buffered_bytes + 1);
  if (std::max(stored_bytes_, bytes.size()) > most_buffered_bytes)
    file_.refuse("the file is larger than the limit of 8 GiB");
  return bytes;
}

}  // namespace pullback::detail
