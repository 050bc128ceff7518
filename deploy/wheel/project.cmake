# What a manylinux wheel adds to the build. deploy/wheel.sh gives it as CMAKE_PROJECT_INCLUDE.
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:--as-needed)

# See host_library.h. It also makes a build that has left out a transport fail.
function(muster_import_host_libraries)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(module verbs ucx)
    target_sources(${module} PRIVATE ${here}/host_library.c ${here}/${module}.c)
  endforeach()
endfunction()
cmake_language(DEFER CALL muster_import_host_libraries)
