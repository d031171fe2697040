# The scalar workloads in other tools: a project of its own, so that Pullback's build never sees them.
cmake_minimum_required(VERSION 3.22)
project(scalar_peers LANGUAGES CXX)

set(PEERS "" CACHE PATH "The conda environment that holds Adept, CppAD and CmdStan")
find_package(benchmark REQUIRED)
find_package(Eigen3 REQUIRED)
foreach(tool adept stan cppad)
  add_executable(${tool} ${tool}.cpp)
  target_compile_features(${tool} PRIVATE cxx_std_20)
  target_compile_options(${tool} PRIVATE -O2 -DNDEBUG)
  target_include_directories(${tool} SYSTEM PRIVATE ${PEERS}/include)
  target_link_directories(${tool} PRIVATE ${PEERS}/lib)
  target_link_libraries(${tool} PRIVATE benchmark::benchmark)
endforeach()

target_link_libraries(adept PRIVATE -ladept Eigen3::Eigen)
target_link_libraries(cppad PRIVATE cppad_lib Eigen3::Eigen)

set(math ${PEERS}/bin/cmdstan/stan/lib/stan_math)
file(GLOB bundled ${math}/lib/eigen_* ${math}/lib/boost_* ${math}/lib/sundials_*/include ${math}/lib/sundials_*/src/sundials)
target_include_directories(stan SYSTEM PRIVATE ${math} ${bundled})
target_compile_definitions(stan PRIVATE _REENTRANT TBB_INTERFACE_NEW)
target_link_libraries(stan PRIVATE tbb)
