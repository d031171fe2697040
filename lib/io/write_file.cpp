#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <iostream>

#include "io/descriptor.hpp"
#include "io/file.hpp"

namespace pullback::detail {

namespace {

using Path = std::filesystem::path;

void write_all(const FileContext& file, int descriptor, const FileContents& contents) {
  contents.write_to([&](std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) file.refuse_to("write");
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  });
}

Path folder_of(const Path& path) { return path.parent_path() / "."; }

/// As /dev/stdout does, by way of a link. Such a name stands for a file that is open, and not for a place in a folder.
bool is_in_proc(const Path& path) {
  struct statfs system {};
  return statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// Where the links lead, whether or not anything is there.
Path target_of(const FileContext& file) {
  Path path = file.path;
  std::error_code no_link;
  for (int links = 0; links < 40 && !is_in_proc(path); ++links) {
    const Path next = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// The number of a standard stream, or of a descriptor that appends, if `path` names one of this process. Else −1.
int own_stream(const Path& path) {
  std::error_code absent;
  if (!std::filesystem::equivalent(folder_of(path), "/proc/self/fd", absent) ||
      !std::filesystem::is_symlink(path, absent))
    return -1;
  const int number = std::stoi(path.filename());
  return number <= STDERR_FILENO || (fcntl(number, F_GETFL) & O_APPEND) != 0 ? number : -1;
}

/// Whoever gets the folder's lock uses one name, and so clears away what a writer that was killed left under it.
Path temporary_in(const Path& folder, int entries) {
  Path shared = folder / sentence(".pullback-", geteuid(), ".tmp");
  if (flock(entries, LOCK_EX | LOCK_NB) == 0 && (unlink(shared.c_str()) == 0 || errno == ENOENT)) return shared;
  static constinit std::atomic<unsigned> serial{0};
  return folder / sentence(".pullback-", getpid(), "-", serial++, ".tmp");
}

/// Gives a new file the old one's owner, group and mode, as far as this process may.
void copy_permissions(int descriptor, const struct stat& old) {
  constexpr auto same_owner = static_cast<uid_t>(-1);
  const bool has_group =
      fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, same_owner, old.st_gid) == 0;
  mode_t mode = old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
  if (!has_group) {  // The members of another group must gain nothing, so they get the rights of any other user.
    mode = (mode & (S_IRWXU | S_IRWXO)) | (mode & S_IRWXO) << 3U;
  }
  fchmod(descriptor, mode);
}

/// Makes a new file and then gives it the name. False if the `old` one cannot be replaced, and nothing was done.
bool replace(const FileContext& file, const Path& target, const struct stat* old, const FileContents& contents) {
  // It has no name until it is whole, so a kill leaves nothing behind. Some file systems cannot do that.
  const Path folder = folder_of(target);
  const Descriptor nameless(folder, O_WRONLY | O_TMPFILE);
  const std::string link = sentence("/proc/self/fd/", int{nameless});
  const bool is_nameless = nameless >= 0 && access(link.c_str(), F_OK) == 0;
  const Descriptor entries(folder, O_RDONLY | O_DIRECTORY);
  const Path temporary = temporary_in(folder, entries);
  const Descriptor named(is_nameless ? Path() : temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  const int descriptor = is_nameless ? nameless : named;
  if (descriptor < 0 && old != nullptr && (errno == EACCES || errno == EPERM || errno == EROFS)) return false;
  if (descriptor < 0) file.refuse_to("create");
  const std::unique_ptr<const char, int (*)(const char*)> tidy(temporary.c_str(), unlink);
  if (old != nullptr) copy_permissions(descriptor, *old);
  write_all(file, descriptor, contents);
  if (fsync(descriptor) != 0) file.refuse_to("write");
  const auto name_it = [&](const Path& name) {
    return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  if (!is_nameless || old != nullptr || !name_it(target)) {
    if (is_nameless) unlink(temporary.c_str());
    if (is_nameless && !name_it(temporary)) file.refuse_to("create");
    if (rename(temporary.c_str(), target.c_str()) != 0) {
      const bool is_mounted_alone = errno == EBUSY || errno == EXDEV;
      const bool is_in_sticky_folder = errno == EPERM;  // Such as /tmp, where only its owner may replace a file.
      if (old != nullptr && (is_mounted_alone || is_in_sticky_folder)) return false;
      file.refuse_to("replace");
    }
  }
  if (entries >= 0) fsync(entries);
  return true;
}

}  // namespace

void check_writable(const FileContext& file) {
  const Path target = target_of(file);
  if (faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) == 0) return;
  if (errno != ENOENT) file.refuse_to("write");
  if (faccessat(AT_FDCWD, folder_of(target).c_str(), W_OK | X_OK, AT_EACCESS) != 0) file.refuse_to("create");
}

void write_file(const FileContext& file, const FileContents& contents) {
  const Path target = target_of(file);
  if (const int stream = own_stream(target); stream >= 0) {
    std::cout.flush();
    std::fflush(nullptr);
    return write_all(file, stream, contents);
  }
  check_writable(file);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  const bool is_plain = !is_in_proc(target) && (!exists || S_ISREG(old.st_mode));
  if (is_plain && replace(file, target, exists ? &old : nullptr, contents)) return;
  const Descriptor descriptor(target, O_WRONLY);
  if (descriptor < 0) file.refuse_to("open");
  if (!S_ISREG(old.st_mode)) return write_all(file, descriptor, contents);
  // The room is claimed first, so that a full disk leaves the old bytes.
  const auto size = static_cast<off_t>(contents.size);
  if (size > 0 && fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno != EOPNOTSUPP)
    file.refuse_to("write");
  write_all(file, descriptor, contents);
  if (ftruncate(descriptor, size) != 0 || fsync(descriptor) != 0) file.refuse_to("write");
}

void write_file(const FileContext& file, std::span<const std::string_view> pieces) {
  std::uint64_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  write_file(file, FileContents{size, [&](const ByteSink& sink) { std::ranges::for_each(pieces, sink); }});
}

}  // namespace pullback::detail
