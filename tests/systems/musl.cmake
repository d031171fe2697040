# Linux on x86-64 with musl and libc++, by zig's clang. Its programs are static, so they run here as they are.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_CROSSCOMPILING_EMULATOR env)
include(${CMAKE_CURRENT_LIST_DIR}/own_libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
