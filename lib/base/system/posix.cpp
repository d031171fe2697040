// What Linux and macOS share, apart from the writing of files.
#include "base/system/posix.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/control_groups.hpp"
#include "base/system.hpp"

namespace pullback::os {
namespace {

void* map_pages(std::size_t bytes, int flags) {
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

template <class Read>
std::int64_t uninterrupted(Read read) {
  while (true) {
    const std::int64_t count = read();
    if (count >= 0 || errno != EINTR) return count;
  }
}

std::chrono::nanoseconds since_epoch(const timespec& time) {
  // Unsigned, since a file's time may be set to any year, and is only compared.
  const auto seconds = static_cast<std::uint64_t>(time.tv_sec);
  return std::chrono::nanoseconds(seconds * 1'000'000'000 + static_cast<std::uint64_t>(time.tv_nsec));
}

}  // namespace

void* map_aligned_pages(std::size_t bytes, std::size_t alignment) {
  auto* const mapping = static_cast<std::byte*>(map_pages(bytes + alignment, 0));
  if (mapping == nullptr) return nullptr;
  const std::size_t lead = (alignment - reinterpret_cast<std::uintptr_t>(mapping) % alignment) % alignment;
  if (lead > 0) munmap(mapping, lead);
  munmap(mapping + lead + bytes, alignment - lead);
  return mapping + lead;
}

void* map_code_pages(std::size_t bytes) { return map_pages(bytes, populating_flag()); }

bool make_executable(void* pages, std::size_t bytes) {
  __builtin___clear_cache(static_cast<char*>(pages), static_cast<char*>(pages) + bytes);
  return mprotect(pages, bytes, PROT_READ | PROT_EXEC) == 0;
}

void unmap_pages(void* pages, std::size_t bytes) { munmap(pages, bytes); }

bool has_address_space(std::size_t bytes) {
  void* const trial = map_pages(bytes, MAP_NORESERVE);
  if (trial == nullptr) return false;
  munmap(trial, bytes);
  return true;
}

std::uint64_t memory_bytes() {
  const auto physical = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(physical, memory_quota().value_or(physical));
}

std::uint64_t main_stack_bytes() {
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  return limit.rlim_cur;
}

bool can_make_thread(std::size_t stack_bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const auto note_number = [](void* number) -> void* {
    *static_cast<std::int64_t*>(number) = thread_number();
    return nullptr;
  };
  pthread_t thread{};
  std::int64_t number = 0;
  const int error = pthread_create(&thread, &attributes, note_number, &number);
  pthread_attr_destroy(&attributes);
  if (error != 0) return false;
  pthread_join(thread, nullptr);
  wait_until_thread_is_gone(number);
  return true;
}

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

std::optional<int> terminal_columns(std::FILE* stream) {
  if (isatty(fileno(stream)) != 1) return std::nullopt;
  winsize window{};
  return ioctl(fileno(stream), TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

std::filesystem::path native_path(const std::string& path) { return path; }

std::string path_beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.rfind('/') + 1) + name;
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Descriptor open_with(const std::filesystem::path& path, int flags) {
  return Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
}

Descriptor open_to_read(const std::string& path) { return open_with(path, O_RDONLY); }

std::int64_t read_next(const Descriptor& file, void* to, std::size_t most) {
  return uninterrupted([&] { return read(file.number(), to, std::min(most, most_bytes_in_one_call)); });
}

std::int64_t read_at(const Descriptor& file, std::uint64_t offset, void* to, std::size_t most) {
  return uninterrupted(
      [&] { return pread(file.number(), to, std::min(most, most_bytes_in_one_call), static_cast<off_t>(offset)); });
}

std::optional<FileStatus> status_of(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.number(), &status) != 0) return std::nullopt;
  return FileStatus{.size = static_cast<std::uint64_t>(status.st_size),
                    .modified = since_epoch(time_modified(status)),
                    .changed = since_epoch(time_changed(status)),
                    .rights = {status.st_mode, status.st_uid, status.st_gid},
                    .names = status.st_nlink};
}

bool has_name(const Descriptor& file, const std::string& path) {
  struct stat own {};
  struct stat named {};
  if (fstat(file.number(), &own) != 0 || stat(path.c_str(), &named) != 0) return false;
  return own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

std::FILE* create_stream(const std::string& path) { return std::fopen(path.c_str(), "wbx"); }

}  // namespace pullback::os
