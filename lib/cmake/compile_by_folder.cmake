# Compiles each folder's sources as one file, which halves the build. Highway's files include themselves once for each
# SIMD target, so they stand alone. The folders that match `joined` make one file together.
function(pullback_compile_by_folder target joined)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    file(STRINGS ${source} per_target REGEX "HWY_TARGET_INCLUDE" LIMIT_COUNT 1)
    if(NOT per_target)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME folder)
      string(REGEX REPLACE "^(${joined})$" "joined" group ${folder})
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
