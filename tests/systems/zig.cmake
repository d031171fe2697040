# CMake wants each of zig's tools as a program of its own, and ./run writes those.
set(CMAKE_C_COMPILER ${CMAKE_FIND_ROOT_PATH}/cc)
set(CMAKE_CXX_COMPILER ${CMAKE_FIND_ROOT_PATH}/c++)
set(CMAKE_AR ${CMAKE_FIND_ROOT_PATH}/ar CACHE FILEPATH "The archiver")
set(CMAKE_RANLIB ${CMAKE_FIND_ROOT_PATH}/ranlib CACHE FILEPATH "The indexer of archives")
