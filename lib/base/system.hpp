// What the library asks of the operating system, apart from files. The folder `system` has each system's answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>

#if __has_include(<sys/single_threaded.h>) && defined(__GLIBC__)
#include <sys/single_threaded.h>
#define PULLBACK_SINGLE_THREADED (__libc_single_threaded != 0)
#else
#define PULLBACK_SINGLE_THREADED false
#endif

namespace pullback::os {

/// A multiple of every system's size of page.
inline constexpr std::size_t page_multiple = std::size_t{64} << 10;

/// Zeroed memory that starts at a multiple of `alignment`. Both sizes are multiples of `page_multiple`. Null if the
/// system refuses.
void* map_aligned_pages(std::size_t bytes, std::size_t alignment);

/// Memory of any size, for code that is about to be written. Null if the system refuses.
void* map_code_pages(std::size_t bytes);

/// Lets code run, and stops it from being written. False if the system refuses.
bool make_executable(void* pages, std::size_t bytes);

/// Gives back all of a mapping, or a part of an aligned one. Two parts of one must not be given back at the same time.
void unmap_pages(void* pages, std::size_t bytes);

/// Asks for huge pages, which the system need not give.
void prefer_huge_pages(void* pages, std::size_t bytes);

/// Puts a mapping's pages at the start of a larger one, and unmaps it. False if the system cannot.
bool move_pages(void* pages, std::size_t bytes, void* larger, std::size_t larger_bytes);

/// Whether the limits on this process leave that many bytes of address space.
bool has_address_space(std::size_t bytes);

/// The machine's memory, or a container's limit if that is lower.
std::uint64_t memory_bytes();

/// True only if the process has never started a second thread. Only glibc can say so.
inline bool is_single_threaded() { return PULLBACK_SINGLE_THREADED; }

/// How far the main thread's stack may grow.
std::uint64_t main_stack_bytes();

/// Makes a thread with such a stack, and returns once it no longer counts against any limit.
bool can_make_thread(std::size_t stack_bytes);

#ifdef _WIN32
/// Calls the function when this thread ends. Unlike the destructor of a `thread_local`, it is given memory that lasts.
void at_thread_exit(void (*function)(void*), void* argument);
#endif

/// Has the functions called around each `fork`, on a system that has one. Any may be null.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

/// The width of the terminal that a stream goes to, if it goes to one that takes UTF-8 and ANSI's escape codes.
std::optional<int> terminal_columns(std::FILE* stream);

/// `std::lgamma`, in the form that threads may call at once.
double log_gamma(double x);

}  // namespace pullback::os

#undef PULLBACK_SINGLE_THREADED
