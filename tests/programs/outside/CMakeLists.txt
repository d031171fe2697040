# A user's project. It finds an installed Pullback or, given PULLBACK_URL, fetches it.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(PULLBACK_URL)
  include(FetchContent)
  FetchContent_Declare(pullback GIT_REPOSITORY ${PULLBACK_URL} GIT_TAG ${PULLBACK_TAG})
  FetchContent_MakeAvailable(pullback)
  if(TARGET pullback_tests OR TARGET logic_gates)
    message(FATAL_ERROR "A fetched Pullback must build no tests or samples")
  endif()
else()
  find_package(pullback 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(housing ../../../samples/housing.cpp)
list(TRANSFORM COMPONENTS PREPEND pullback::)
target_link_libraries(housing PRIVATE pullback::pullback ${COMPONENTS})
