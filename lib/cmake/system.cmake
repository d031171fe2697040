# What the build does differently on each system.
if(MSVC)
  message(FATAL_ERROR "Pullback needs GCC or clang. On Windows, build it with MinGW.")
endif()
if((PULLBACK_MPI OR PULLBACK_DEVICE OR PULLBACK_ONNX) AND NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "PULLBACK_ONNX, PULLBACK_MPI and PULLBACK_DEVICE are only for Linux.")
endif()

string(REGEX MATCH "^(x86_64|AMD64)$" pullback_is_x86 "${CMAKE_SYSTEM_PROCESSOR}")
set(pullback_system_options "")
set(pullback_own_folder $ORIGIN)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(pullback_system_sources posix.cpp posix_writing.cpp linux.cpp)
  # A shared library calls its own functions directly, and so needs no table of them.
  set(pullback_shared_link_options LINKER:-Bsymbolic-functions LINKER:--gc-sections
    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/hidden_symbols.map)
elseif(APPLE)
  set(pullback_system_sources posix.cpp posix_writing.cpp macos.cpp)
  set(pullback_shared_link_options LINKER:-dead_strip)
  set(pullback_own_folder @loader_path)
elseif(WIN32)
  set(pullback_system_sources windows.cpp windows_files.cpp)
  set(pullback_shared_link_options LINKER:--export-all-symbols LINKER:--exclude-libs=ALL)
  # Here GCC aligns the stack to only 16 bytes, yet moves wider vectors to it as if it were aligned for them.
  set(pullback_system_options $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
else()
  message(FATAL_ERROR "Pullback builds for Linux, macOS and Windows, and not for ${CMAKE_SYSTEM_NAME}.")
endif()
list(TRANSFORM pullback_system_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/base/system/)
