#include "io/byte_source.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "base/parallel.hpp"

namespace pullback::detail {

ByteSource::ByteSource(const FileContext& file) : path_(file.path), caller_(file.caller) {
  if (std::error_code error; !std::filesystem::is_regular_file(os::native_path(path_), error)) {
    piped_ = read_file(file);
    bytes_ = piped_;
    size_ = bytes_.size();
    return;
  }
  descriptor_ = os::open_to_read(path_);
  opened_ = status_of_opened(file, descriptor_);
  size_ = opened_.size;
}

void ByteSource::check_unchanged() const {
  if (!descriptor_.is_open()) return;
  const std::optional<os::FileStatus> now = os::status_of(descriptor_);
  if (!now) file().refuse_to("read");
  bool is_written = now->size != opened_.size || now->modified != opened_.modified;
  if (!is_written && now->changed != opened_.changed) {
    // A writer can put back the time of modification, as `cp -p` may, but not the time of the last change of status.
    // That one also moves for harmless reasons, which show.
    const bool has_new_names = now->names != opened_.names || !os::has_name(descriptor_, path_);
    is_written = now->rights == opened_.rights && !has_new_names;
  }
  if (is_written) file().refuse("the file was overwritten or truncated after it was opened. Open it again");
}

void ByteSource::wait_until_changes_show() const {
  using namespace std::chrono_literals;
  if (!descriptor_.is_open()) return;
  // Some file systems keep only whole seconds.
  const auto resolution = opened_.changed % 1s == 0s ? 1000ms : 0ms;
  while (true) {
    const auto left = opened_.changed + resolution - os::file_clock();
    const bool is_another_clock = left > resolution + 20ms;  // As on a server that runs ahead.
    if (left < 0ms || is_another_clock) return;
    std::this_thread::sleep_for(1ms);
  }
}

void ByteSource::read(std::uint64_t offset, std::uint64_t count, void* to) const {
  auto* const bytes = static_cast<char*>(to);
  if (!descriptor_.is_open()) {
    bytes_.copy(bytes, count, offset);
    return;
  }
  kernels::parallel_for(
      static_cast<std::int64_t>(count), 0.1 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
        while (begin < end) {
          const std::int64_t got = os::read_at(descriptor_, offset + static_cast<std::uint64_t>(begin), bytes + begin,
                                               static_cast<std::size_t>(end - begin));
          if (got == 0) file().refuse("the file was truncated while it was being read");
          if (got < 0) file().refuse_to("read");
          begin += got;
        }
      });
  check_unchanged();  // Afterwards, so that a write during the read counts too.
}

std::string ByteSource::text(std::uint64_t offset, std::uint64_t count) const {
  std::string bytes(std::min(count, size_ - std::min(offset, size_)), 0);
  if (!bytes.empty()) read(offset, bytes.size(), bytes.data());
  return bytes;
}

}  // namespace pullback::detail
