include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(cmake/system.cmake)
include(cmake/build_dependencies.cmake)
include(cmake/compile_by_folder.cmake)

# What code that includes the private headers needs: the library itself, its tests and its benchmarks.
add_library(pullback_private INTERFACE)
target_include_directories(pullback_private INTERFACE . ../include)
target_include_directories(pullback_private SYSTEM INTERFACE ${PULLBACK_SLEEF_INCLUDE} ${PULLBACK_ZIP_INCLUDE} ${PULLBACK_XBYAK_INCLUDE})
# These come after a parent project's flags, and undo -ffast-math and each of its parts: the kernels rely on NaN, infinity
# and the sign of zero. Fused multiply-adds are written out, so that the bits do not depend on what a compiler fuses.
# To clang, one of GCC's flags means strict exceptions, under which it vectorises nothing.
target_compile_options(pullback_private INTERFACE -fno-fast-math $<$<CXX_COMPILER_ID:GNU>:-fno-unsafe-math-optimizations>
  -fno-finite-math-only -fno-associative-math -fno-reciprocal-math -fsigned-zeros -ffp-contract=off -fno-math-errno)
# The targets that SLEEF has functions for. Highway's last resort must be one lane, not four emulated ones.
target_compile_definitions(pullback_private INTERFACE
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_SCALAR)" HWY_BROKEN_EMU128=1
  HWY_DISABLE_PCLMUL_AES)
if(Boost_VERSION VERSION_LESS 1.81)  # Or it uses std::unary_function, which libc++ no longer has.
  target_compile_definitions(pullback_private INTERFACE BOOST_NO_CXX98_FUNCTION_BASE)
endif()
if(PULLBACK_SANITIZE MATCHES address)
  target_compile_definitions(pullback_private INTERFACE PULLBACK_SANITIZE_ADDRESS)
endif()
target_compile_options(pullback_private INTERFACE ${pullback_system_options})
set(links TBB::tbb hwy::hwy ZLIB::ZLIB pullback::sleef pullback::zip)
target_link_libraries(pullback_private INTERFACE ${links} Boost::headers nlohmann_json::nlohmann_json)

set(folders base text stablehlo kernels core ops autodiff program batching backend transform solve distributions io inspect nn optim jit train real)
list(TRANSFORM folders APPEND /*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
list(FILTER sources EXCLUDE REGEX "/(kernels/clang|base/system)/[^/]*$")
list(APPEND sources ${pullback_system_sources})

# Makes an object library of the library's own sources.
function(pullback_object_library name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC pullback_private PRIVATE Eigen3::Eigen)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  # A project that includes this one and sets no build type would otherwise get kernels that are many times slower.
  target_compile_options(${name} PRIVATE $<$<CONFIG:>:-O3>)
  # Every op calls across files, which must not go through the dynamic linker. Thread-local storage keeps the default
  # model: with any faster one, a plugin that links this library may fail to load.
  target_compile_options(${name} PRIVATE $<$<NOT:$<PLATFORM_ID:Windows,Darwin>>:-fno-semantic-interposition>)
  # Folders make a unit so large that GCC would stop inlining part of the way through.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=100>)
endfunction()

function(pullback_optimise level)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release,>:${level}>")
endfunction()

# See kernels/simd/wide_call.hpp.
set(wide_call_files)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang|LLVM" AND pullback_is_x86)
  function(pullback_wide_call feature bytes)
    add_library(pullback_${feature} OBJECT kernels/clang/wide_call.cpp)
    target_include_directories(pullback_${feature} PRIVATE .)
    target_compile_options(pullback_${feature} PRIVATE -O2 -fPIC -m${feature} -DPULLBACK_VECTOR_BYTES=${bytes})
    set(wide_call_files ${wide_call_files} $<TARGET_OBJECTS:pullback_${feature}> PARENT_SCOPE)
  endfunction()
  pullback_wide_call(avx2 32)
  pullback_wide_call(avx512f 64)
endif()

# These include the system's headers, whose macros must reach no other code.
set_source_files_properties(${pullback_system_sources} kernels/codegen/x86_assembler.cpp PROPERTIES PULLBACK_UNIT system)
# Every op passes through these three folders, and gains when they are inlined into one another.
set(hot "ops|core|autodiff")
# Each sets `pullback_object_files`, and `pullback_per_target`.
if(PULLBACK_QUICK)
  include(cmake/quick_units.cmake)
else()
  include(cmake/full_units.cmake)
endif()
# Highway marks its NEON functions with this extension, though we use none of its instructions. GCC will not inline
# them into code without it, such as the constructor of a std::array of vectors.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set_property(SOURCE ${pullback_per_target} APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a+crypto)
endif()

# Makes a library that users link to as pullback::ALIAS.
function(pullback_library name alias)
  add_library(${name} ${ARGN})
  add_library(pullback::${alias} ALIAS ${name})
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${name} PUBLIC cxx_std_20)
  # Or a shared library would turn on flush-to-zero in every program that loads it.
  target_link_options(${name} PRIVATE -fno-fast-math -fno-unsafe-math-optimizations)
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${alias} POSITION_INDEPENDENT_CODE ON INSTALL_RPATH ${pullback_own_folder}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  # Each has its own file of targets, so that a user needs only the dependencies of the components asked for.
  install(TARGETS ${name} EXPORT ${name}-targets)
  install(EXPORT ${name}-targets NAMESPACE pullback:: DESTINATION ${package_dir})
endfunction()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pullback)
pullback_library(pullback pullback ${pullback_object_files})
target_link_libraries(pullback PRIVATE ${links})
set(pullback_object_files ${pullback_object_files} PARENT_SCOPE)
set(pullback_shared_link_options ${pullback_shared_link_options} PARENT_SCOPE)
if(BUILD_SHARED_LIBS)
  target_link_options(pullback PRIVATE ${pullback_shared_link_options})
endif()
# A template sees only the overloads of std::max that were declared before it.
target_compile_options(pullback INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-includepullback/real/std_overloads.hpp>)

if(PULLBACK_ONNX)
  file(GLOB_RECURSE onnx_sources CONFIGURE_DEPENDS onnx/*.cpp)
  file(GLOB runtime_sources onnx/runtime/*.cpp)
  set_source_files_properties(${runtime_sources} PROPERTIES PULLBACK_UNIT runtime)
  pullback_library(pullback_onnx onnx ${onnx_sources})
  # Only what runs in each call of a model is worth the optimiser's time. More than -O1 gains it nothing.
  pullback_compile_by_folder(pullback_onnx onnx ${onnx_sources})
  target_compile_options(pullback_onnx PRIVATE -O0)
  set_property(SOURCE ${pullback_unit_runtime} APPEND PROPERTY COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug,Sanitize>>:-O1>")
  target_link_libraries(pullback_onnx PUBLIC pullback PRIVATE ONNX::onnx_proto $<BUILD_INTERFACE:pullback_private>)
endif()

# libFuzzer is shown the branches of the readers alone, which leaves the kernels quick.
if(pullback_can_fuzz)
  set_property(SOURCE ${pullback_unit_io} ${pullback_unit_nn} ${pullback_unit_inspect} ${pullback_unit_onnx}
    ${pullback_unit_runtime} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()

if(PULLBACK_MPI)
  pullback_library(pullback_mpi mpi mpi/world.cpp)
  target_link_libraries(pullback_mpi PUBLIC pullback PRIVATE MPI::MPI_CXX $<BUILD_INTERFACE:pullback_private>)
endif()

if(PULLBACK_DEVICE)
  # Where ./run installs XLA's CPU plugin, whose package has the header.
  set(plugins plugins/xla_plugins/xla_cpu_pjrt/include)
  find_path(PULLBACK_PJRT_INCLUDE pjrt_c_api.h HINTS $ENV{XDG_CACHE_HOME}/pullback/${plugins} $ENV{HOME}/.cache/pullback/${plugins}
    DOC "The folder that holds pjrt_c_api.h")
  if(NOT PULLBACK_PJRT_INCLUDE)
    message(FATAL_ERROR "PULLBACK_DEVICE needs pjrt_c_api.h. Run ./run plugin cpu, or set PULLBACK_PJRT_INCLUDE to its folder")
  endif()
  add_library(pullback_pjrt INTERFACE)
  target_include_directories(pullback_pjrt SYSTEM INTERFACE ${PULLBACK_PJRT_INCLUDE})
  # The header names each member of a struct for its own type, which GCC takes for an error.
  target_compile_options(pullback_pjrt INTERFACE $<$<CXX_COMPILER_ID:GNU>:-fpermissive>)
  file(GLOB device_sources CONFIGURE_DEPENDS device/*.cpp)
  pullback_library(pullback_device device ${device_sources})
  pullback_compile_by_folder(pullback_device device ${device_sources})
  target_compile_options(pullback_device PRIVATE -O1)
  target_link_libraries(pullback_device PUBLIC pullback PRIVATE ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:pullback_private>
    $<BUILD_INTERFACE:pullback_pjrt>)
endif()

include(cmake/package.cmake)
