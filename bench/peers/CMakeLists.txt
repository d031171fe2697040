# The workloads in libtorch and by hand: a project of its own, so that Pullback's build never sees either.
cmake_minimum_required(VERSION 3.22)
project(libtorch_bench LANGUAGES CXX)

set(TORCH_PREFIX "" CACHE PATH "The conda environment that holds libtorch")
find_package(benchmark REQUIRED)
add_executable(libtorch_bench libtorch_workloads.cpp)
target_compile_features(libtorch_bench PRIVATE cxx_std_20)
target_include_directories(libtorch_bench SYSTEM PRIVATE
  ${TORCH_PREFIX}/include ${TORCH_PREFIX}/include/torch/csrc/api/include)
target_link_directories(libtorch_bench PRIVATE ${TORCH_PREFIX}/lib)
target_link_libraries(libtorch_bench PRIVATE torch_cpu c10 benchmark::benchmark)

find_package(Eigen3 REQUIRED)
add_executable(floors floors.cpp)
target_compile_features(floors PRIVATE cxx_std_20)
target_compile_options(floors PRIVATE -march=native)
target_link_libraries(floors PRIVATE Eigen3::Eigen benchmark::benchmark)
