find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(STATUS "Google Benchmark was not found, so the benchmarks are left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pullback_bench EXCLUDE_FROM_ALL ${sources})
target_link_libraries(pullback_bench PRIVATE pullback::pullback benchmark::benchmark)
