# macOS on Arm, by zig's clang, which has that system's headers. Its programs are linked, and not run.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
include(${CMAKE_CURRENT_LIST_DIR}/own_libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
