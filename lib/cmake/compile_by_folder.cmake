# Compiles each folder's sources as one file, since most of a build is the parsing of headers. Each of `joined` is a
# pattern, and the folders that match it make one file together.
#
# A folder's Highway sources make another file, which includes itself once for each SIMD target. One that does so by
# itself stands alone. `pullback_per_target` is set to all the files of either kind.
function(pullback_compile_by_folder target joined)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    foreach(pattern ${joined})
      if(group MATCHES "^(${pattern})$")
        string(REPLACE "|" "_" group ${pattern})
      endif()
    endforeach()
    file(STRINGS ${source} marker REGEX "HWY_TARGET_INCLUDE|HWY_BEFORE_NAMESPACE" LIMIT_COUNT 1)
    if(marker MATCHES "HWY_TARGET_INCLUDE")
      list(APPEND per_target ${source})
    elseif(marker)
      set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
      string(APPEND includes_of_${group} "#include \"${source}\"\n")
      list(APPEND groups ${group})
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()

  list(REMOVE_DUPLICATES groups)
  foreach(group ${groups})
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/simd_${group}.cpp)
    file(CONFIGURE OUTPUT ${unit} CONTENT "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${unit}\"
#include <hwy/foreach_target.h>\n${includes_of_${group}}")
    target_sources(${target} PRIVATE ${unit})
    list(APPEND per_target ${unit})
  endforeach()
  set(pullback_per_target ${per_target} PARENT_SCOPE)
endfunction()
