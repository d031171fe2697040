// Where systems that follow POSIX differ. linux.cpp and macos.cpp each define these.
#pragma once

#include <sys/stat.h>

#include "base/files.hpp"

namespace pullback::os {

/// A number for the calling thread, and a wait until the system has stopped counting a thread that has been joined.
std::int64_t thread_number();
void wait_until_thread_is_gone(std::int64_t number);

/// The flag of `mmap` that gets all the pages at once, or 0.
int populating_flag();

timespec time_modified(const struct stat& status);
timespec time_changed(const struct stat& status);

/// The folder whose entries are this process's descriptors.
const char* own_descriptors();

/// Whether a folder's entries stand for files that are open, or for settings, and are not places for files.
bool is_virtual_folder(const std::filesystem::path& folder);

/// A new file in a folder, which has no name until `give_name` succeeds. Not open if the system cannot do that.
Descriptor open_nameless(const std::filesystem::path& folder);
bool give_name(const Descriptor& nameless, const std::filesystem::path& name);

/// Claims the room for a file to grow to a size. False if the disk lacks it.
bool reserve_room(const Descriptor& file, std::uint64_t size);

/// Waits until the disk has the file's bytes.
bool flush_to_disk(const Descriptor& file);

/// `open`, for this process alone.
Descriptor open_with(const std::filesystem::path& path, int flags);

}  // namespace pullback::os
