#include "io/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

namespace pullback::detail {
namespace {

[[noreturn]] void refuse_with_errno(const FileContext& file, std::string_view action) {
  file.refuse("cannot ", action, ": ", std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  operator int() const { return number_; }

 private:
  int number_;
};

void write_all(const FileContext& file, int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) refuse_with_errno(file, "write");
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

}  // namespace

std::string read_file(const FileContext& file) {
  const Descriptor descriptor(file.path, O_RDONLY);
  struct stat status {};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) refuse_with_errno(file, "open");
  std::string bytes;
  // One byte more than the size shows the end at once. A pipe has no size, and grows as it is read.
  for (std::size_t filled = 0, expected = static_cast<std::size_t>(status.st_size);;) {
    if (std::max(filled, expected) > most_file_bytes) file.refuse("the file is larger than the limit of 8 GiB");
    if (filled == bytes.size())
      bytes.resize(std::min(std::max({expected, 2 * filled, std::size_t{4096}}), most_file_bytes) + 1);
    const ssize_t count = read(descriptor, bytes.data() + filled, bytes.size() - filled);
    if (count < 0 && errno != EINTR) refuse_with_errno(file, "read");
    if (count > 0) filled += static_cast<std::size_t>(count);
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
  }
}

void check_folder(const FileContext& file) {
  const std::filesystem::path folder = std::filesystem::path(file.path).parent_path() / ".";
  if (access(folder.c_str(), W_OK | X_OK) != 0) refuse_with_errno(file, "create");
}

void write_file(const FileContext& file, std::string_view bytes) {
  struct stat old {};
  const bool exists = stat(file.path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // A device or a pipe must not be replaced.
    const Descriptor descriptor(file.path, O_WRONLY);
    if (descriptor < 0) refuse_with_errno(file, "open");
    return write_all(file, descriptor, bytes);
  }

  std::error_code unresolved;  // Opening the temporary file reports any such fault.
  const std::filesystem::path target =
      exists ? std::filesystem::canonical(file.path, unresolved) : std::filesystem::path(file.path);
  static std::atomic<unsigned> serial{0};
  const std::string temporary = sentence(target.string(), ".", getpid(), "-", serial++, ".tmp");
  const Descriptor descriptor(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (descriptor < 0) refuse_with_errno(file, "create");
  try {
    if (exists) fchmod(descriptor, old.st_mode & 0777U);
    write_all(file, descriptor, bytes);
    if (fsync(descriptor) != 0) refuse_with_errno(file, "write");
    if (rename(temporary.c_str(), target.c_str()) != 0) refuse_with_errno(file, "replace");
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  const Descriptor folder(target.has_parent_path() ? target.parent_path() : ".", O_RDONLY | O_DIRECTORY);
  if (folder >= 0) fsync(folder);
}

}  // namespace pullback::detail
