pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# Criterion finds tests by their symbols. Optimising its macros would only slow the build.
set(CMAKE_C_VISIBILITY_PRESET default)
add_compile_options(-O1)

# muster_test_program(NAME LIBRARY...): one program from the C files in the current folder.
function(muster_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

# A folder's build directory lies under folders/, since tests/NAME there is its program.
foreach(folder support/c unit simulation faults fuzz e2e durability)
  add_subdirectory(${folder} folders/${folder})
endforeach()
if(MUSTER_CUDA_HEADERS)
  add_subdirectory(gpu/standin)
endif()
add_subdirectory(install/system)
add_subdirectory(transports)
