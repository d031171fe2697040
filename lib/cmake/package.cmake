# What is installed besides the libraries: headers, the CMake package and the pkg-config file. Also the .deb.
install(DIRECTORY ../include/pullback TYPE INCLUDE)
configure_package_config_file(cmake/pullback-config.cmake.in pullback-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(pullback-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/dependencies.cmake cmake/onnx_dependencies.cmake cmake/mpi_dependencies.cmake cmake/device_dependencies.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/pullback-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/pullback-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
if(NOT BUILD_SHARED_LIBS)
  set(static_libraries "-ltbb -lhwy -lsleef -lzip -lz -pthread")
endif()
configure_file(cmake/pullback.pc.in pullback.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/pullback.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Pullback authors" CACHE STRING "The maintainer that the .deb names")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_NAME libpullback-dev)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libtbb-dev (>= 2021.8), libhwy-dev (>= 1.0.3), libsleef-dev (>= 3.5.1), libzip-dev (>= 1.7.3), zlib1g-dev (>= 1:1.2.13)")
  if(PULLBACK_ONNX)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libonnx-dev (>= 1.12), libprotobuf-dev (>= 3.21)")
  endif()
  if(PULLBACK_MPI)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libopenmpi-dev (>= 4.1)")
  endif()
  include(CPack)
endif()
