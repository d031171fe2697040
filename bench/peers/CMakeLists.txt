# The workloads in libtorch: a project of its own, so that Pullback's build never sees libtorch.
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
