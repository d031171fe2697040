// What the library asks of the operating system about files. The folder `system` has each system's answers.
//
// A path is in UTF-8 on Windows, and any bytes elsewhere. No file is opened as text. A function that fails without
// throwing leaves the reason in `errno`.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace pullback::os {

/// For the functions of `std::filesystem`. On Windows it throws if the text is not UTF-8.
std::filesystem::path native_path(const std::string& path);

/// The path of the file `name` in the folder of another.
std::string path_beside(const std::string& path, const std::string& name);

/// A file that the C library has open, or a negative number if it could not be opened.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  /// Leaves it to the caller to close.
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// Others may still write, rename or delete it.
Descriptor open_to_read(const std::string& path);

/// The most that one call of the system is asked to read or write. macOS refuses 2 GiB, and Windows counts in 32 bits.
inline constexpr std::size_t most_bytes_in_one_call = std::size_t{1} << 30;

/// Both give the count of bytes, which is 0 at the end and negative on failure. Threads may share `read_at`.
std::int64_t read_next(const Descriptor& file, void* to, std::size_t most);
std::int64_t read_at(const Descriptor& file, std::uint64_t offset, void* to, std::size_t most);

struct FileStatus {
  std::uint64_t size = 0;
  std::chrono::nanoseconds modified{};  ///< Of its bytes. A writer can set this.
  std::chrono::nanoseconds changed{};   ///< Of its bytes or its status.
  std::array<std::uint64_t, 3> rights{};
  std::uint64_t names = 0;
};

std::optional<FileStatus> status_of(const Descriptor& file);

/// Whether a path leads to this very file.
bool has_name(const Descriptor& file, const std::string& path);

/// The time that a file would get if it changed now.
std::chrono::nanoseconds file_clock();

/// A stream to a file that must not exist yet. Null on failure.
std::FILE* create_stream(const std::string& path);

/// What the functions below throw, for their callers to put into words.
struct WriteFailure {
  std::string_view action;  ///< Such as "create" or "replace".
  std::error_code reason;
};

/// Takes the next bytes of a file, which last only for the call.
using ByteSink = std::function<void(std::string_view bytes)>;

/// The bytes of a file, which need never be in memory all at once.
struct FileContents {
  std::uint64_t size;
  /// Gives them all in order. It may be called more than once.
  std::function<void(const ByteSink& sink)> write_to;
};

/// Throws unless `write_whole` could begin.
void check_writable(const std::string& path);

/// Wherever a new file can take the old one's place, a failure or a kill leaves the old one whole. Other hard links to
/// the old file keep it, and so do those who have it open.
void write_whole(const std::string& path, const FileContents& contents);

}  // namespace pullback::os
