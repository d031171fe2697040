# Libraries come only from the folder that `install_libraries` has filled for the system, and never from this machine's.
set(PULLBACK_SYSTEM_ROOT $ENV{PULLBACK_SYSTEM_ROOT} CACHE PATH "The folder of the other system's libraries")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES PULLBACK_SYSTEM_ROOT)
set(CMAKE_FIND_ROOT_PATH ${PULLBACK_SYSTEM_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
list(APPEND CMAKE_PREFIX_PATH /usr /usr/lib/any/cmake)
