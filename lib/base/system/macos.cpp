// What is particular to macOS.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/system.hpp"
#include "base/system/posix.hpp"

// <math.h> declares it only under _REENTRANT.
extern "C" double lgamma_r(double x, int* sign);

namespace pullback::os {

void prefer_huge_pages(void* /*pages*/, std::size_t /*bytes*/) {}

bool move_pages(void* /*pages*/, std::size_t /*bytes*/, void* /*larger*/, std::size_t /*larger_bytes*/) {
  return false;
}

int populating_flag() { return 0; }

// The system does not say when it stops counting a thread.
std::int64_t thread_number() { return 0; }
void wait_until_thread_is_gone(std::int64_t /*number*/) {}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

timespec time_modified(const struct stat& status) { return status.st_mtimespec; }
timespec time_changed(const struct stat& status) { return status.st_ctimespec; }

std::chrono::nanoseconds file_clock() { return std::chrono::system_clock::now().time_since_epoch(); }

const char* own_descriptors() { return "/dev/fd"; }

bool is_virtual_folder(const std::filesystem::path& folder) {
  std::error_code absent;
  return std::filesystem::equivalent(folder, own_descriptors(), absent);
}

// Every file is made with a name.
Descriptor open_nameless(const std::filesystem::path& /*folder*/) { return Descriptor(); }
bool give_name(const Descriptor& /*nameless*/, const std::filesystem::path& /*name*/) { return false; }

bool reserve_room(const Descriptor& file, std::uint64_t size) {
  const std::optional<FileStatus> status = status_of(file);
  if (!status) return false;
  if (size <= status->size) return true;
  fstore_t request{};
  request.fst_flags = F_ALLOCATEALL;
  request.fst_posmode = F_PEOFPOSMODE;
  request.fst_length = static_cast<off_t>(size - status->size);
  return fcntl(file.number(), F_PREALLOCATE, &request) != -1 || errno != ENOSPC;
}

// `fsync` alone leaves the bytes in the disk's own cache. Some file systems have nothing more.
bool flush_to_disk(const Descriptor& file) {
  return fcntl(file.number(), F_FULLFSYNC) != -1 || fsync(file.number()) == 0;
}

}  // namespace pullback::os
