# The libraries that Pullback links to. The installed package reads this too, because a static library passes them on.
# One that is absent is added to pullback_missing.
macro(pullback_find_package name)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND pullback_missing ${name})
  endif()
endmacro()

pullback_find_package(TBB)
pullback_find_package(hwy)
pullback_find_package(ZLIB)
foreach(pullback_library sleef zip)
  find_library(PULLBACK_${pullback_library}_LIBRARY ${pullback_library})
  if(NOT PULLBACK_${pullback_library}_LIBRARY)
    list(APPEND pullback_missing lib${pullback_library})
  elseif(NOT TARGET pullback::${pullback_library})
    add_library(pullback::${pullback_library} UNKNOWN IMPORTED)
    set_target_properties(pullback::${pullback_library} PROPERTIES
      IMPORTED_LOCATION ${PULLBACK_${pullback_library}_LIBRARY})
  endif()
endforeach()
