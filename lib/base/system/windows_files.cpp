// Files on Windows. They are opened by their wide names, with every kind of sharing, so that they behave as on POSIX.
//
// A whole file is written beside the old one, and takes its name once it is on the disk.
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <pullback/error.hpp>
#include <vector>

#include "base/files.hpp"

namespace pullback::os {
namespace {

using Path = std::filesystem::path;

constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// The last error of Windows as one of the C library's, whose texts are the same on every system.
int last_error() {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
      return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_WRITE_PROTECT:
      return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
      return EBUSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS:
      return EEXIST;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
      return ENOSPC;
    case ERROR_INVALID_NAME:
      return EINVAL;
    case ERROR_FILENAME_EXCED_RANGE:
      return ENAMETOOLONG;
    case ERROR_TOO_MANY_OPEN_FILES:
      return EMFILE;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
      return EPIPE;
    default:
      return EIO;
  }
}

[[noreturn]] void fail_to(std::string_view action, int error = errno) {
  throw WriteFailure{action, {error, std::generic_category()}};
}

/// The full name, in the form that is not limited to 260 characters.
Path unlimited(const Path& path) {
  std::error_code error;
  const std::wstring full = std::filesystem::absolute(path, error).make_preferred().native();
  if (error) return path;
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

HANDLE handle_of(const Descriptor& file) { return reinterpret_cast<HANDLE>(_get_osfhandle(file.number())); }

struct Opening {
  DWORD access = 0;
  DWORD sharing = share_all;
  DWORD disposition = OPEN_EXISTING;
  SECURITY_ATTRIBUTES* security = nullptr;
};

Descriptor open_with(const Path& path, const Opening& how) {
  const HANDLE handle =
      CreateFileW(path.c_str(), how.access, how.sharing, how.security, how.disposition, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) {
    errno = last_error();
    const DWORD attributes = errno == EACCES ? GetFileAttributesW(path.c_str()) : INVALID_FILE_ATTRIBUTES;
    if (attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0) errno = EISDIR;
    return Descriptor();
  }
  Descriptor file(_open_osfhandle(reinterpret_cast<std::intptr_t>(handle), _O_BINARY | _O_NOINHERIT));
  if (!file.is_open()) CloseHandle(handle);
  return file;
}

std::int64_t read_with(const Descriptor& file, void* to, std::size_t most, OVERLAPPED* place) {
  DWORD count = 0;
  if (ReadFile(handle_of(file), to, static_cast<DWORD>(std::min(most, most_bytes_in_one_call)), &count, place) != 0)
    return count;
  if (GetLastError() == ERROR_HANDLE_EOF || GetLastError() == ERROR_BROKEN_PIPE) return 0;
  errno = last_error();
  return -1;
}

/// Windows counts steps of 100 ns from 1601.
std::chrono::nanoseconds since_epoch(std::uint64_t steps) {
  constexpr std::uint64_t until_1970 = 116'444'736'000'000'000;
  return std::chrono::nanoseconds((steps - until_1970) * 100);
}

std::uint64_t joined(DWORD high, DWORD low) { return std::uint64_t{high} << 32 | low; }

void write_all(const Descriptor& file, const FileContents& contents) {
  contents.write_to([&](std::string_view bytes) {
    while (!bytes.empty()) {
      DWORD written = 0;
      const auto count = static_cast<DWORD>(std::min(bytes.size(), most_bytes_in_one_call));
      if (WriteFile(handle_of(file), bytes.data(), count, &written, nullptr) == 0) fail_to("write", last_error());
      bytes.remove_prefix(written);
    }
  });
}

/// Where the links to an open file lead.
Path final_name(const Descriptor& file, const Path& opened_as) {
  std::wstring name(GetFinalPathNameByHandleW(handle_of(file), nullptr, 0, 0), 0);
  name.resize(GetFinalPathNameByHandleW(handle_of(file), name.data(), static_cast<DWORD>(name.size()), 0));
  return name.empty() ? opened_as : Path(name);
}

/// Who may do what with a file. Empty if its file system has no such lists.
std::vector<std::byte> access_list_of(const Path& path) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> list(size);
  if (GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, list.data(), size, &size) == 0) list.clear();
  return list;
}

/// A new file that no one else can open. It is deleted unless it gets another name.
class Temporary {
 public:
  /// The first name that no other writer holds. What a writer that was killed left under it is cleared away.
  Temporary(const Path& folder, std::vector<std::byte> access_list) {
    SECURITY_ATTRIBUTES security{sizeof(security), access_list.empty() ? nullptr : access_list.data(), FALSE};
    for (int number = 0; number < 1000; ++number) {
      const Path path = folder / (".pullback-" + std::to_string(number) + ".tmp");
      const bool is_taken = DeleteFileW(path.c_str()) == 0 && GetLastError() != ERROR_FILE_NOT_FOUND &&
                            GetFileAttributesW(path.c_str()) != INVALID_FILE_ATTRIBUTES;
      if (is_taken) continue;
      file_ = open_with(path, {GENERIC_WRITE | DELETE, 0, CREATE_NEW, &security});
      if (file_.is_open() || (errno != EEXIST && errno != EBUSY)) return;
    }
  }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() {
    FILE_DISPOSITION_INFO deleted{TRUE};
    if (file_.is_open()) SetFileInformationByHandle(handle_of(file_), FileDispositionInfo, &deleted, sizeof(deleted));
  }

  const Descriptor& file() const { return file_; }

  /// Replaces any file of that name that no one has open.
  bool rename(const Path& target) {
    const std::size_t name_bytes = target.native().size() * sizeof(wchar_t);
    std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name_bytes);
    auto* const request = new (bytes.data()) FILE_RENAME_INFO{};
    request->ReplaceIfExists = TRUE;
    request->FileNameLength = static_cast<DWORD>(name_bytes);
    std::memcpy(bytes.data() + offsetof(FILE_RENAME_INFO, FileName), target.c_str(), name_bytes);
    if (SetFileInformationByHandle(handle_of(file_), FileRenameInfo, request, static_cast<DWORD>(bytes.size())) == 0)
      return false;
    file_ = Descriptor();
    return true;
  }

 private:
  Descriptor file_;
};

/// A file that a reader has open cannot be replaced in one step, but it can be moved aside. A kill between the two
/// steps leaves it whole, under a name that ends in ".old".
void replace_open_file(Temporary& made, const Path& target) {
  Path aside = target.parent_path() / ".pullback-";
  aside += std::to_string(GetCurrentThreadId()) + '-' + std::to_string(file_clock().count());
  while (GetFileAttributesW((aside.native() + L".old").c_str()) != INVALID_FILE_ATTRIBUTES) aside += "0";
  aside += ".old";
  if (MoveFileExW(target.c_str(), aside.c_str(), 0) == 0) fail_to("replace", last_error());
  if (!made.rename(target)) {
    const int error = last_error();
    MoveFileExW(aside.c_str(), target.c_str(), 0);
    fail_to("replace", error);
  }
  DeleteFileW(aside.c_str());
}

/// For a file in a folder that the user may not change.
void write_in_place(const Path& target, const FileContents& contents) {
  const Descriptor file = open_with(target, {GENERIC_WRITE | FILE_READ_ATTRIBUTES});
  const std::optional<FileStatus> old = file.is_open() ? status_of(file) : std::nullopt;
  if (!old) fail_to("open");
  // The room is claimed first, so that a full disk leaves the old bytes.
  FILE_ALLOCATION_INFO room{};
  room.AllocationSize.QuadPart = static_cast<LONGLONG>(std::max(contents.size, old->size));
  if (SetFileInformationByHandle(handle_of(file), FileAllocationInfo, &room, sizeof(room)) == 0 &&
      last_error() == ENOSPC)
    fail_to("write", ENOSPC);
  write_all(file, contents);
  if (SetEndOfFile(handle_of(file)) == 0 || FlushFileBuffers(handle_of(file)) == 0) fail_to("write", last_error());
}

}  // namespace

std::filesystem::path native_path(const std::string& path) {
  if (path.empty()) return {};
  const auto size = static_cast<int>(path.size());
  std::wstring wide(path.size(), 0);
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), size, wide.data(), size);
  if (length == 0) throw Error(path + ": the path is not in UTF-8");
  wide.resize(static_cast<std::size_t>(length));
  return unlimited(wide);
}

std::string path_beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.find_last_of(R"(/\:)") + 1) + name;
}

Descriptor::~Descriptor() {
  if (is_open()) _close(number_);
}

Descriptor open_to_read(const std::string& path) { return open_with(native_path(path), {GENERIC_READ}); }

std::int64_t read_next(const Descriptor& file, void* to, std::size_t most) {
  return read_with(file, to, most, nullptr);
}

std::int64_t read_at(const Descriptor& file, std::uint64_t offset, void* to, std::size_t most) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return read_with(file, to, most, &place);
}

std::optional<FileStatus> status_of(const Descriptor& file) {
  FILE_STANDARD_INFO counts{};
  FILE_BASIC_INFO times{};
  if (GetFileInformationByHandleEx(handle_of(file), FileStandardInfo, &counts, sizeof(counts)) == 0 ||
      GetFileInformationByHandleEx(handle_of(file), FileBasicInfo, &times, sizeof(times)) == 0) {
    errno = last_error();
    const bool is_pipe_or_device = GetFileType(handle_of(file)) != FILE_TYPE_DISK;
    return is_pipe_or_device ? std::optional(FileStatus{}) : std::nullopt;
  }
  return FileStatus{.size = static_cast<std::uint64_t>(counts.EndOfFile.QuadPart),
                    .modified = since_epoch(static_cast<std::uint64_t>(times.LastWriteTime.QuadPart)),
                    .changed = since_epoch(static_cast<std::uint64_t>(times.ChangeTime.QuadPart)),
                    .rights = {times.FileAttributes},
                    .names = counts.NumberOfLinks};
}

bool has_name(const Descriptor& file, const std::string& path) {
  const Descriptor other = open_with(native_path(path), {FILE_READ_ATTRIBUTES});
  BY_HANDLE_FILE_INFORMATION own{}, named{};
  if (!other.is_open() || GetFileInformationByHandle(handle_of(file), &own) == 0 ||
      GetFileInformationByHandle(handle_of(other), &named) == 0)
    return false;
  return own.dwVolumeSerialNumber == named.dwVolumeSerialNumber && own.nFileIndexHigh == named.nFileIndexHigh &&
         own.nFileIndexLow == named.nFileIndexLow;
}

std::chrono::nanoseconds file_clock() {
  FILETIME now{};
  GetSystemTimeAsFileTime(&now);
  return since_epoch(joined(now.dwHighDateTime, now.dwLowDateTime));
}

std::FILE* create_stream(const std::string& path) {
  Descriptor file = open_with(native_path(path), {GENERIC_WRITE, share_all, CREATE_NEW});
  std::FILE* const stream = file.is_open() ? _fdopen(file.number(), "wb") : nullptr;
  if (stream != nullptr) file.release();
  return stream;
}

void check_writable(const std::string& path) {
  const Path target = native_path(path);
  if (target.native().starts_with(LR"(\\.\)")) return;  // A pipe would take the trial for its one writer.
  if (open_with(target, {GENERIC_WRITE}).is_open()) return;
  if (errno != ENOENT) fail_to("write");
  if (const Temporary trial(target.parent_path(), {}); !trial.file().is_open()) fail_to("create");
}

void write_whole(const std::string& path, const FileContents& contents) {
  Path target = native_path(path);
  bool exists = false;
  if (const Descriptor old = open_with(target, {GENERIC_WRITE}); old.is_open()) {
    if (GetFileType(handle_of(old)) != FILE_TYPE_DISK) return write_all(old, contents);
    exists = true;
    target = final_name(old, target);
  } else if (errno != ENOENT) {
    fail_to("write");
  }
  Temporary made(target.parent_path(), exists ? access_list_of(target) : std::vector<std::byte>());
  if (!made.file().is_open() && exists && errno == EACCES) return write_in_place(target, contents);
  if (!made.file().is_open()) fail_to("create");
  write_all(made.file(), contents);
  if (FlushFileBuffers(handle_of(made.file())) == 0) fail_to("write", last_error());
  if (made.rename(target)) return;
  if (!exists) fail_to("create", last_error());
  replace_open_file(made, target);
}

}  // namespace pullback::os
