find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp ops/*_cases.cpp)
add_executable(pullback_tests ${sources})
target_include_directories(pullback_tests PRIVATE .)
target_link_libraries(pullback_tests PRIVATE pullback_objects GTest::gmock_main)
target_compile_definitions(pullback_tests PRIVATE PULLBACK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The tests' own code is not worth the optimiser's time. The library keeps its flags.
target_compile_options(pullback_tests PRIVATE -O0)
pullback_compile_by_folder(pullback_tests "core|kernels|nn" ${sources})
gtest_discover_tests(pullback_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(NOT PULLBACK_SANITIZE)
  add_subdirectory(programs)
endif()
