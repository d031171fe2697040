// Memory, threads and the console on Windows.
#include <cxxabi.h>
#include <io.h>
#include <windows.h>

#include <cmath>

#include "base/static_mutex.hpp"
#include "base/system.hpp"

namespace pullback::os {
namespace {

MEMORY_BASIC_INFORMATION region_at(const void* address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(address, &region, sizeof(region));
  return region;
}

DWORD WINAPI do_nothing(void* /*argument*/) { return 0; }

}  // namespace

// A reservation cannot be trimmed, so the addresses around the aligned part stay reserved, with no memory behind them.
void* map_aligned_pages(std::size_t bytes, std::size_t alignment) {
  auto* const reserved = static_cast<std::byte*>(VirtualAlloc(nullptr, bytes + alignment, MEM_RESERVE, PAGE_NOACCESS));
  if (reserved == nullptr) return nullptr;
  const std::size_t lead = (alignment - reinterpret_cast<std::uintptr_t>(reserved) % alignment) % alignment;
  void* const pages = VirtualAlloc(reserved + lead, bytes, MEM_COMMIT, PAGE_READWRITE);
  if (pages == nullptr) VirtualFree(reserved, 0, MEM_RELEASE);
  return pages;
}

void* map_code_pages(std::size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

bool make_executable(void* pages, std::size_t bytes) {
  DWORD before = 0;
  return VirtualProtect(pages, bytes, PAGE_EXECUTE_READ, &before) != 0 &&
         FlushInstructionCache(GetCurrentProcess(), pages, bytes) != 0;
}

// The reservation goes with the last of its parts.
void unmap_pages(void* pages, std::size_t bytes) {
  void* const reserved = region_at(pages).AllocationBase;
  VirtualFree(pages, bytes, MEM_DECOMMIT);
  const MEMORY_BASIC_INFORMATION first = region_at(reserved);
  const MEMORY_BASIC_INFORMATION next = region_at(static_cast<std::byte*>(reserved) + first.RegionSize);
  const bool has_more_regions = next.State != MEM_FREE && next.AllocationBase == reserved;
  if (first.State == MEM_RESERVE && !has_more_regions) VirtualFree(reserved, 0, MEM_RELEASE);
}

// Large pages take a privilege that few users have.
void prefer_huge_pages(void* /*pages*/, std::size_t /*bytes*/) {}

bool move_pages(void* /*pages*/, std::size_t /*bytes*/, void* /*larger*/, std::size_t /*larger_bytes*/) {
  return false;
}

bool has_address_space(std::size_t bytes) {
  void* const trial = VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS);
  return trial != nullptr && VirtualFree(trial, 0, MEM_RELEASE) != 0;
}

std::uint64_t memory_bytes() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

// The linker writes it into the program's header.
std::uint64_t main_stack_bytes() {
  const auto* const program = reinterpret_cast<const std::byte*>(GetModuleHandleW(nullptr));
  const LONG offset = reinterpret_cast<const IMAGE_DOS_HEADER*>(program)->e_lfanew;
  return reinterpret_cast<const IMAGE_NT_HEADERS*>(program + offset)->OptionalHeader.SizeOfStackReserve;
}

// It is not waited for. No limit counts threads, and one cannot start while a DLL's static objects are being made.
bool can_make_thread(std::size_t stack_bytes) {
  const HANDLE thread =
      CreateThread(nullptr, stack_bytes, do_nothing, nullptr, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  return thread != nullptr && CloseHandle(thread) != 0;
}

void StaticMutex::lock() { AcquireSRWLockExclusive(reinterpret_cast<SRWLOCK*>(&state_)); }
void StaticMutex::unlock() { ReleaseSRWLockExclusive(reinterpret_cast<SRWLOCK*>(&state_)); }

void at_thread_exit(void (*function)(void*), void* argument) { abi::__cxa_thread_atexit(function, argument, nullptr); }

void on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

// The console's modes belong to the program, so they are read and never set.
std::optional<int> terminal_columns(std::FILE* stream) {
  if (_fileno(stream) < 0) return std::nullopt;
  const auto console = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  DWORD mode = 0;
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (GetConsoleMode(console, &mode) == 0 || GetConsoleScreenBufferInfo(console, &screen) == 0) return std::nullopt;
  if ((mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) == 0 || GetConsoleOutputCP() != CP_UTF8) return std::nullopt;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

// There is no other form here. Nothing in the library reads the sign that it leaves in a global.
double log_gamma(double x) { return std::lgamma(x); }

}  // namespace pullback::os
