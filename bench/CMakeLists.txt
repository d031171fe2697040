# The tests read the survey's cases too.
file(GLOB cases CONFIGURE_DEPENDS survey/*cases.cpp)
add_library(pullback_survey_cases OBJECT ${cases})
target_link_libraries(pullback_survey_cases PUBLIC pullback::pullback PRIVATE pullback_private)
target_include_directories(pullback_survey_cases INTERFACE .)
target_compile_options(pullback_survey_cases PRIVATE -O0)
pullback_compile_by_folder(pullback_survey_cases "none" ${cases})
add_executable(pullback_survey EXCLUDE_FROM_ALL survey/main.cpp survey/model_jobs.cpp survey/survey_jobs.cpp)
target_link_libraries(pullback_survey PRIVATE pullback_survey_cases)
target_compile_options(pullback_survey PRIVATE -O1)

if(PULLBACK_DEVICE)
  add_library(pullback_device_workloads OBJECT EXCLUDE_FROM_ALL device/workloads.cpp)
  target_link_libraries(pullback_device_workloads PUBLIC pullback::device)
  target_compile_options(pullback_device_workloads PUBLIC -O1)
  add_executable(pullback_device_bench EXCLUDE_FROM_ALL device/main.cpp)
  target_link_libraries(pullback_device_bench PRIVATE pullback_device_workloads)
  add_executable(pullback_without_card EXCLUDE_FROM_ALL device/without_card.cpp)
  target_link_libraries(pullback_without_card PRIVATE pullback_device_workloads pullback_private pullback_pjrt)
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
set_source_files_properties(${sources} PROPERTIES PULLBACK_UNIT bench)
pullback_compile_by_folder(pullback_bench "none" ${sources})

# At the optimisation that users most often have, since their code holds the tape's.
add_executable(pullback_scalars EXCLUDE_FROM_ALL scalars/pullback.cpp)
target_link_libraries(pullback_scalars PRIVATE pullback::pullback benchmark::benchmark Eigen3::Eigen)
target_compile_options(pullback_scalars PRIVATE -O2)

# Apart from those, since it takes minutes to compile.
add_executable(pullback_eigen_bench EXCLUDE_FROM_ALL scalars/eigen.cpp)
target_link_libraries(pullback_eigen_bench PRIVATE pullback::pullback benchmark::benchmark_main Eigen3::Eigen)
target_compile_options(pullback_eigen_bench PRIVATE -O2)

file(GLOB gradbench_sources CONFIGURE_DEPENDS gradbench/*.cpp)
add_executable(pullback_gradbench EXCLUDE_FROM_ALL ${gradbench_sources})
target_link_libraries(pullback_gradbench PRIVATE pullback::pullback benchmark::benchmark)
target_compile_options(pullback_gradbench PRIVATE -O2)
pullback_compile_by_folder(pullback_gradbench "none" ${gradbench_sources})
