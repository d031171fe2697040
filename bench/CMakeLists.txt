# The tests read the survey's cases too.
file(GLOB cases CONFIGURE_DEPENDS survey/*cases.cpp)
add_library(pullback_survey_cases OBJECT ${cases})
target_link_libraries(pullback_survey_cases PUBLIC pullback::pullback)
target_include_directories(pullback_survey_cases INTERFACE .)
target_compile_options(pullback_survey_cases PRIVATE -O0)
pullback_compile_by_folder(pullback_survey_cases "none" ${cases})
add_executable(pullback_survey EXCLUDE_FROM_ALL survey/main.cpp survey/model_jobs.cpp survey/survey_jobs.cpp)
target_link_libraries(pullback_survey PRIVATE pullback_survey_cases)
target_compile_options(pullback_survey PRIVATE -O1)

if(PULLBACK_DEVICE)
  add_executable(pullback_device_bench EXCLUDE_FROM_ALL device/main.cpp device/workloads.cpp)
  target_link_libraries(pullback_device_bench PRIVATE pullback::device)
  target_compile_options(pullback_device_bench PRIVATE -O1)
endif()

find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(STATUS "Google Benchmark was not found, so the benchmarks are left out")
  return()
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pullback_bench EXCLUDE_FROM_ALL ${sources})
target_link_libraries(pullback_bench PRIVATE pullback::pullback benchmark::benchmark Eigen3::Eigen)

# At the optimisation that users most often have, since their code holds the tape's.
add_executable(pullback_scalars EXCLUDE_FROM_ALL scalars/pullback.cpp)
target_link_libraries(pullback_scalars PRIVATE pullback::pullback benchmark::benchmark Eigen3::Eigen)
target_compile_options(pullback_scalars PRIVATE -O2)
