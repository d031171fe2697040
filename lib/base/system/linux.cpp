// What is particular to Linux, with glibc or musl.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <thread>

#include "base/system.hpp"
#include "base/system/posix.hpp"

namespace pullback::os {
namespace {

std::string link_to(const Descriptor& file) { return own_descriptors() + ('/' + std::to_string(file.number())); }

}  // namespace

void prefer_huge_pages(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_HUGEPAGE); }

bool move_pages(void* pages, std::size_t bytes, void* larger, std::size_t larger_bytes) {
  return mremap(pages, bytes, larger_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, larger) != MAP_FAILED;
}

int populating_flag() { return MAP_POPULATE; }

std::int64_t thread_number() { return syscall(SYS_gettid); }

// It counts against a limit on threads for a moment longer. Signal 0 only asks whether it is still there.
void wait_until_thread_is_gone(std::int64_t number) {
  for (int tries = 0; tries < 100 && syscall(SYS_tgkill, getpid(), number, 0) == 0; ++tries)
    std::this_thread::sleep_for(std::chrono::microseconds(20));
}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

timespec time_modified(const struct stat& status) { return status.st_mtim; }
timespec time_changed(const struct stat& status) { return status.st_ctim; }

std::chrono::nanoseconds file_clock() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

const char* own_descriptors() { return "/proc/self/fd"; }

bool is_virtual_folder(const std::filesystem::path& folder) {
  constexpr int type_of_proc = 0x9FA0;  // The kernel's header for this may be absent beside musl.
  struct statfs system {};
  return statfs(folder.c_str(), &system) == 0 && system.f_type == type_of_proc;
}

Descriptor open_nameless(const std::filesystem::path& folder) {
  Descriptor file = open_with(folder, O_WRONLY | O_TMPFILE);
  const bool can_be_named = file.is_open() && access(link_to(file).c_str(), F_OK) == 0;
  return can_be_named ? std::move(file) : Descriptor();
}

bool give_name(const Descriptor& nameless, const std::filesystem::path& name) {
  return linkat(AT_FDCWD, link_to(nameless).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool reserve_room(const Descriptor& file, std::uint64_t size) {
  return fallocate(file.number(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) == 0 || errno == EOPNOTSUPP;
}

bool flush_to_disk(const Descriptor& file) { return fsync(file.number()) == 0; }

}  // namespace pullback::os
