# Tests that build or run whole programs, as a user would.

# On Windows the docs' programs use the library as a DLL, so that one build tries both kinds.
set(library_for_docs pullback::pullback)
if(WIN32 AND NOT BUILD_SHARED_LIBS)
  add_library(pullback_dll SHARED ${pullback_object_files})
  target_link_libraries(pullback_dll PRIVATE pullback_private)
  target_link_options(pullback_dll PRIVATE ${pullback_shared_link_options})
  target_include_directories(pullback_dll INTERFACE $<TARGET_PROPERTY:pullback,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(pullback_dll INTERFACE $<TARGET_PROPERTY:pullback,INTERFACE_COMPILE_OPTIONS>)
  set(library_for_docs pullback_dll)
endif()

# The code in the README and the docs. A page's C++ blocks make one program, which must run to its end.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page ${pages})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(STRINGS ${page} has_code REGEX "^```cpp" LIMIT_COUNT 1)
  cmake_path(GET page STEM name)
  # A page that is named for an optional component needs it.
  if(NOT has_code OR (name MATCHES "^(onnx|mpi|device)$" AND NOT TARGET pullback::${name}))
    continue()
  endif()
  add_custom_command(OUTPUT ${name}.cpp DEPENDS ${page} extract_code.awk VERBATIM
    COMMAND awk -v out=${name}.cpp -f ${CMAKE_CURRENT_SOURCE_DIR}/extract_code.awk ${page})
  add_executable(docs_${name} ${name}.cpp)
  target_compile_options(docs_${name} PRIVATE -O0 -Wno-unused -Wno-unused-parameter -Wno-shadow)
  target_link_libraries(docs_${name} PRIVATE ${library_for_docs} GTest::gtest Eigen3::Eigen $<TARGET_NAME_IF_EXISTS:pullback::${name}>)
  if(name STREQUAL "mpi")
    add_test(NAME Docs.mpi COMMAND ${PROJECT_SOURCE_DIR}/tests/mpi/launch 2 $<TARGET_FILE:docs_mpi>)
  else()
    add_test(NAME Docs.${name} COMMAND docs_${name})
  endif()
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/samples ${CMAKE_CURRENT_BINARY_DIR}/samples SYMBOLIC)

function(expect_output name pattern)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()

if(PULLBACK_SAMPLES)
  set(good "test R² 0\\.(7[6-9]|[89])")
  expect_output(Samples.housing "stochastic.*${good}.*mini-batch.*${good}.*batch.*${good}" housing)
  expect_output(Samples.housing_names_a_missing_column "no column.*price.*MEDV" housing samples/data/housing.csv price)
  add_test(NAME Samples.logic_gates COMMAND logic_gates)
  add_test(NAME Samples.physics_informed COMMAND physics_informed)
  add_test(NAME Samples.curve_fit COMMAND curve_fit)
  add_test(NAME Samples.least_squares COMMAND least_squares)
  add_test(NAME Samples.poisson COMMAND poisson)
  add_test(NAME Samples.gaussian_process COMMAND gaussian_process)
  foreach(sample hmc kalman pose greeks neural_ode stiff_fit)
    add_test(NAME Samples.${sample} COMMAND ${sample})
  endforeach()
  expect_output(Samples.derive "G₂ = .*signs wrong.*pass +w.*theta.*opposite sign.*v.*opposite sign.*gamma.*opposite sign" derive)
  expect_output(Samples.custom_op "snake.*pass.*after training +(0\\.00|[0-9.]+e-)" custom_op)
endif()

add_test(NAME Layers.EachFolderIncludesOnlyThoseBelowIt COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_layers ${PROJECT_SOURCE_DIR}/lib)

add_executable(early_template early_template.cpp)
target_link_libraries(early_template PRIVATE pullback::pullback)
add_test(NAME Real.StdMaxServesATemplateThatComesFirst COMMAND early_template)

add_executable(guest guest.cpp)
target_link_libraries(guest PRIVATE pullback::pullback)
if(WIN32)
  target_link_options(guest PRIVATE LINKER:--stack,8388608)
endif()
add_test(NAME Guest.ASampleMayUseAsMuchStackAsMain COMMAND guest stack)
expect_output(Guest.EquationsWorkInAStaticDestructor "1 printed.*gives 100.*alpha.*1 printed" guest exit)

# The rest use this machine's own compiler, loader, allocator and limits.
if(CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ cstdlib PULLBACK_HAS_GLIBC)
if(PULLBACK_HAS_GLIBC)
  add_executable(warm_step warm_step.cpp)
  target_link_libraries(warm_step PRIVATE pullback::pullback)
  add_test(NAME Memory.AWarmStepCallsNoAllocator COMMAND warm_step)
endif()

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE pullback::pullback)
add_executable(plugin_host plugin_host.cpp)
target_link_libraries(plugin_host PRIVATE ${CMAKE_DL_LIBS})
add_test(NAME Guest.APluginWithThreadLocalStorageLoads COMMAND plugin_host $<TARGET_FILE:plugin>)

add_executable(scarce scarce.cpp)
target_link_libraries(scarce PRIVATE pullback::pullback)
expect_output(Scarce.IdleMemoryIsGivenBackUnderALimit "gives 1" scarce idle)
expect_output(Scarce.AddressSpaceMeansFewerThreads "gives 300 on [1-4] threads" scarce memory 40)
expect_output(Scarce.AddressSpaceForNoStackMeansOneThread "gives 300 on 1 threads" scarce memory 10)
expect_output(Scarce.ALimitOnThreadsMeansFewer "gives 300 on [1-3] threads" scarce threads 3)
find_program(PULLBACK_QEMU qemu-x86_64)
if(PULLBACK_QEMU AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  expect_output(Guest.Avx2NeedsNoAes "AVX2 gives 100" ${PULLBACK_QEMU} -cpu Haswell,-aes,-pclmulqdq $<TARGET_FILE:guest> simd)
  expect_output(Guest.Sse4NeedsNoAes "SSE4 gives 100" ${PULLBACK_QEMU} -cpu Nehalem $<TARGET_FILE:guest> simd)
  foreach(absent f16c fma)
    expect_output(Scarce.Avx2Needs_${absent} "SSE4 gives 300" ${PULLBACK_QEMU} -cpu Haswell,-${absent} $<TARGET_FILE:scarce> f16)
  endforeach()
endif()

expect_output(Slips.ABareNoGradWarns "name the guard"
  ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/bare_guard.cpp)

expect_output(Slips.ACapturingLambdaCannotBeJitted "pass what the function needs as arguments"
  ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/capturing_jit.cpp)

add_test(NAME Package.ConfiguresWithoutTestLibraries
  COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B without_tests -DBUILD_TESTING=OFF --no-warn-unused-cli
    -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON -DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON)

add_test(NAME Package.Installs COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
expect_output(Package.IsFoundByAnOutsideProject "test R²"
  ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/outside outside --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_PREFIX_PATH=${CMAKE_CURRENT_BINARY_DIR}/prefix -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    --test-command housing ${PROJECT_SOURCE_DIR}/samples/data/housing.csv)
foreach(absent TBB hwy)
  expect_output(Package.IsQuietlyNotFoundWithout${absent} "pullback_FOUND is (0|FALSE).*Generating done"
    ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/optional -B without_${absent} -G ${CMAKE_GENERATOR}
      -DCMAKE_PREFIX_PATH=${CMAKE_CURRENT_BINARY_DIR}/prefix -DCMAKE_DISABLE_FIND_PACKAGE_${absent}=ON)
  set_tests_properties(Package.IsQuietlyNotFoundWithout${absent} PROPERTIES FIXTURES_REQUIRED installed DISABLED "${BUILD_SHARED_LIBS}")
endforeach()
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.IsFoundByAnOutsideProject PROPERTIES FIXTURES_REQUIRED installed)
