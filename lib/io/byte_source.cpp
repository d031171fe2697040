#include "io/byte_source.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "kernels/parallel.hpp"

namespace pullback::detail {

ByteSource::ByteSource(const FileContext& file) : path_(file.path), caller_(file.caller) {
  if (std::error_code error; !std::filesystem::is_regular_file(path_, error)) {
    bytes_ = piped_ = read_file(file);
    size_ = bytes_.size();
    return;
  }
  struct stat status {};
  if (descriptor_.emplace(path_, O_RDONLY) < 0 || fstat(*descriptor_, &status) != 0) file.refuse_to("open");
  size_ = static_cast<std::uint64_t>(status.st_size);
  if (size_ > most_file_bytes) file.refuse("the file is larger than the limit of 8 GiB");
}

void ByteSource::read(std::uint64_t offset, std::uint64_t count, void* to) const {
  auto* const bytes = static_cast<char*>(to);
  if (!descriptor_) return void(bytes_.copy(bytes, count, offset));
  kernels::parallel_for(
      static_cast<std::int64_t>(count), 0.1 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
        while (begin < end) {
          const ssize_t got = pread(*descriptor_, bytes + begin, static_cast<std::size_t>(end - begin),
                                    static_cast<off_t>(offset) + begin);
          if (got == 0) file().refuse("the file was truncated while it was being read");
          if (got < 0 && errno != EINTR) file().refuse_to("read");
          begin += std::max<ssize_t>(got, 0);
        }
      });
}

std::string ByteSource::text(std::uint64_t offset, std::uint64_t count) const {
  std::string bytes(std::min(count, size_ - std::min(offset, size_)), 0);
  if (!bytes.empty()) read(offset, bytes.size(), bytes.data());
  return bytes;
}

}  // namespace pullback::detail
