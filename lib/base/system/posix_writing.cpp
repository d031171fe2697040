// Writes a whole file on Linux and macOS. A new file is made beside the old one, and takes its name once it is on the
// disk. Where that cannot be, as for a pipe or in a folder that the user may not change, the file is written in place.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <iostream>
#include <memory>

#include "base/system/posix.hpp"

namespace pullback::os {
namespace {

using Path = std::filesystem::path;

[[noreturn]] void fail_to(std::string_view action) { throw WriteFailure{action, {errno, std::generic_category()}}; }

void write_all(int descriptor, const FileContents& contents) {
  contents.write_to([&](std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor, bytes.data(), std::min(bytes.size(), most_bytes_in_one_call));
      if (written < 0 && errno != EINTR) fail_to("write");
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  });
}

Path folder_of(const Path& path) { return path.parent_path() / "."; }

/// As /dev/stdout is, by way of a link. Such a name stands for a file that is open, and not for a place in a folder.
bool is_virtual(const Path& path) { return is_virtual_folder(folder_of(path)); }

/// Where the links lead, whether or not anything is there.
Path target_of(Path path) {
  std::error_code no_link;
  for (int links = 0; links < 40 && !is_virtual(path); ++links) {
    const Path next = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// The number of a standard stream, or of a descriptor that appends, if `path` names one of this process. Else −1.
int own_stream(const Path& path) {
  std::error_code absent;
  if (!std::filesystem::equivalent(folder_of(path), own_descriptors(), absent)) return -1;
  const std::filesystem::file_status entry = std::filesystem::symlink_status(path, absent);
  if (!std::filesystem::exists(entry) || std::filesystem::is_directory(entry)) return -1;
  const int number = std::stoi(path.filename());
  return number <= STDERR_FILENO || (fcntl(number, F_GETFL) & O_APPEND) != 0 ? number : -1;
}

/// Whoever gets the folder's lock uses one name, and so clears away what a writer that was killed left under it.
Path temporary_in(const Path& folder, const Descriptor& entries) {
  Path shared = folder / (".pullback-" + std::to_string(geteuid()) + ".tmp");
  if (flock(entries.number(), LOCK_EX | LOCK_NB) == 0 && (unlink(shared.c_str()) == 0 || errno == ENOENT))
    return shared;
  static constinit std::atomic<unsigned> serial{0};
  return folder / (".pullback-" + std::to_string(getpid()) + '-' + std::to_string(serial++) + ".tmp");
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
bool replace(const Path& target, const struct stat* old, const FileContents& contents) {
  const Path folder = folder_of(target);
  const Descriptor entries = open_with(folder, O_RDONLY | O_DIRECTORY);
  const Path temporary = temporary_in(folder, entries);
  // It has no name until it is whole, so a kill leaves nothing behind. Some file systems cannot do that.
  Descriptor file = open_nameless(folder);
  const bool is_nameless = file.is_open();
  if (!is_nameless) file = open_with(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (!file.is_open() && old != nullptr && (errno == EACCES || errno == EPERM || errno == EROFS)) return false;
  if (!file.is_open()) fail_to("create");
  const std::unique_ptr<const char, int (*)(const char*)> tidy(temporary.c_str(), unlink);
  if (old != nullptr) copy_permissions(file.number(), *old);
  write_all(file.number(), contents);
  if (!flush_to_disk(file)) fail_to("write");
  if (!is_nameless || old != nullptr || !give_name(file, target)) {
    if (is_nameless) unlink(temporary.c_str());
    if (is_nameless && !give_name(file, temporary)) fail_to("create");
    if (rename(temporary.c_str(), target.c_str()) != 0) {
      const bool is_mounted_alone = errno == EBUSY || errno == EXDEV;
      const bool is_in_sticky_folder = errno == EPERM;  // Such as /tmp, where only its owner may replace a file.
      if (old != nullptr && (is_mounted_alone || is_in_sticky_folder)) return false;
      fail_to("replace");
    }
  }
  if (entries.is_open()) flush_to_disk(entries);
  return true;
}

}  // namespace

void check_writable(const std::string& path) {
  const Path target = target_of(path);
  if (faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) == 0) return;
  if (errno != ENOENT) fail_to("write");
  if (faccessat(AT_FDCWD, folder_of(target).c_str(), W_OK | X_OK, AT_EACCESS) != 0) fail_to("create");
}

void write_whole(const std::string& path, const FileContents& contents) {
  const Path target = target_of(path);
  if (const int stream = own_stream(target); stream >= 0) {
    std::cout.flush();
    std::fflush(nullptr);
    return write_all(stream, contents);
  }
  check_writable(path);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  const bool is_plain = !is_virtual(target) && (!exists || S_ISREG(old.st_mode));
  if (is_plain && replace(target, exists ? &old : nullptr, contents)) return;
  const Descriptor file = open_with(target, O_WRONLY);
  if (!file.is_open()) fail_to("open");
  if (!S_ISREG(old.st_mode)) return write_all(file.number(), contents);
  // The room is claimed first, so that a full disk leaves the old bytes.
  if (contents.size > 0 && !reserve_room(file, contents.size)) fail_to("write");
  write_all(file.number(), contents);
  if (ftruncate(file.number(), static_cast<off_t>(contents.size)) != 0 || !flush_to_disk(file)) fail_to("write");
}

}  // namespace pullback::os
