# What a manylinux wheel adds to the build. deploy/wheel.sh gives it as CMAKE_PROJECT_INCLUDE.
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:--as-needed)

function(muster_adapt_modules)
  # See host_library.h. This also fails a build that has left out a transport.
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(module verbs ucx)
    target_sources(${module} PRIVATE ${here}/host_library.c ${here}/${module}.c)
  endforeach()
  # GCC exports a function that has target_clones, whatever its visibility.
  foreach(module verbs ucx _native)
    target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL)
  endforeach()
endfunction()
cmake_language(DEFER CALL muster_adapt_modules)
