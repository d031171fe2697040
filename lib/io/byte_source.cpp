#include "io/byte_source.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <thread>

#include "base/parallel.hpp"

namespace pullback::detail {
namespace {

bool is_same_time(const timespec& a, const timespec& b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

bool has_name(const struct stat& file, const std::string& path) {
  struct stat named {};
  return stat(path.c_str(), &named) == 0 && named.st_dev == file.st_dev && named.st_ino == file.st_ino;
}

}  // namespace

ByteSource::ByteSource(const FileContext& file) : path_(file.path), caller_(file.caller) {
  if (std::error_code error; !std::filesystem::is_regular_file(path_, error)) {
    bytes_ = piped_ = read_file(file);
    size_ = bytes_.size();
    return;
  }
  if (descriptor_.emplace(path_, O_RDONLY) < 0 || fstat(*descriptor_, &opened_) != 0) file.refuse_to("open");
  size_ = static_cast<std::uint64_t>(opened_.st_size);
}

void ByteSource::check_unchanged() const {
  if (!descriptor_) return;
  struct stat now {};
  if (fstat(*descriptor_, &now) != 0) file().refuse_to("read");
  bool is_written = now.st_size != opened_.st_size || !is_same_time(now.st_mtim, opened_.st_mtim);
  if (!is_written && !is_same_time(now.st_ctim, opened_.st_ctim)) {
    // A writer can put back the time of modification, as `cp -p` may, but not the time of the last change of status.
    // That one also moves for harmless reasons, which show.
    const bool has_new_rights =
        now.st_mode != opened_.st_mode || now.st_uid != opened_.st_uid || now.st_gid != opened_.st_gid;
    const bool has_new_names = now.st_nlink != opened_.st_nlink || !has_name(now, path_);
    is_written = !has_new_rights && !has_new_names;
  }
  if (is_written) file().refuse("the file was overwritten or truncated after it was opened. Open it again");
}

void ByteSource::wait_until_changes_show() const {
  using namespace std::chrono_literals;
  if (!descriptor_) return;
  const auto since_epoch = [](const timespec& time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // Some file systems keep only whole seconds.
  const auto resolution = opened_.st_ctim.tv_nsec == 0 ? 1000ms : 0ms;
  while (true) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const auto left = since_epoch(opened_.st_ctim) + resolution - since_epoch(now);
    const bool is_another_clock = left > resolution + 20ms;  // As on a server that runs ahead.
    if (left < 0ms || is_another_clock) return;
    std::this_thread::sleep_for(1ms);
  }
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
  check_unchanged();  // Afterwards, so that a write during the read counts too.
}

std::string ByteSource::text(std::uint64_t offset, std::uint64_t count) const {
  std::string bytes(std::min(count, size_ - std::min(offset, size_)), 0);
  if (!bytes.empty()) read(offset, bytes.size(), bytes.data());
  return bytes;
}

}  // namespace pullback::detail
