# The units of PULLBACK_QUICK. There are few, since each parses the same headers.
#
# The library is in two parts. The basic one is what a dense network needs, and refers to nothing in the other, so a
# sample that links only to pullback_basic does not wait for the rest.
file(GLOB further_kernels kernels/conv/*.cpp kernels/eigen/*.cpp kernels/fourier/*.cpp kernels/linalg/*.cpp
  kernels/sparse/*.cpp kernels/array/differences.cpp ops/sparse/sparse_matmul.cpp)
file(GLOB_RECURSE further_ops ops/linalg/*.cpp ops/signals/*.cpp ops/sparse/*.cpp ops/network/convolution.cpp
  ops/network/*pooling.cpp ops/network/volumes.cpp ops/network/warps.cpp ops/network/sampling.cpp
  ops/network/interpolation.cpp ops/shapes/geometry.cpp nn/convolution.cpp io/sparse_npz.cpp
  solve/*.cpp distributions/*.cpp real/*.cpp)
list(FILTER further_ops EXCLUDE REGEX "/(matmul|sparse_matmul).cpp$")
set_source_files_properties(${further_kernels} PROPERTIES PULLBACK_UNIT further_kernels)
set_source_files_properties(${further_ops} PROPERTIES PULLBACK_UNIT further_ops)
set(further_sources ${further_kernels} ${further_ops})
list(REMOVE_ITEM sources ${further_sources})

pullback_object_library(pullback_further_objects ${further_sources})
pullback_compile_by_folder(pullback_further_objects "" ${further_sources})
set(further_per_target ${pullback_per_target})

pullback_object_library(pullback_basic_objects ${sources})
pullback_compile_by_folder(pullback_basic_objects
  "${hot};kernels|base;inspect|text|stablehlo|io|nn|optim|train|program|backend|transform|jit" ${sources})
list(APPEND pullback_per_target ${further_per_target})
set(basic_files $<TARGET_OBJECTS:pullback_basic_objects> ${wide_call_files})
set(pullback_object_files ${basic_files} $<TARGET_OBJECTS:pullback_further_objects>)

foreach(part basic further)
  target_compile_options(pullback_${part}_objects PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
endforeach()
pullback_optimise("-O2;-ftree-vectorize" ${pullback_per_target})
pullback_optimise(-O1 ${pullback_unit_kernels} ${pullback_unit_further_kernels})
pullback_optimise(-Og ${pullback_unit_ops} ${pullback_unit_inspect} ${pullback_unit_further_ops})

add_library(pullback_basic STATIC EXCLUDE_FROM_ALL ${basic_files})
target_include_directories(pullback_basic PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(pullback_basic PRIVATE ${links})
