pkg_check_modules(CRITERION IMPORTED_TARGET criterion)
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

# muster_test(NAME LABELS label... [TRANSPORT name] COMMAND argument...): one test of CTest's.
#
# A label names the suite that runs the test. `quick` and `races` add it to those suites too.
function(muster_test name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" TRANSPORT "LABELS;COMMAND")
  add_test(NAME ${name} COMMAND ${given_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS "${given_LABELS}"
    ENVIRONMENT "MUSTER_TRANSPORT=${given_TRANSPORT};UCX_NET_DEVICES=lo")
endfunction()

# A folder's build directory lies under folders/, since tests/NAME there is its program.
foreach(folder support/c unit simulation faults fuzz e2e durability stored)
  add_subdirectory(${folder} folders/${folder})
endforeach()
if(MUSTER_CUDA_HEADERS)
  add_subdirectory(gpu/standin)
  add_subdirectory(rdma folders/rdma)
endif()
add_subdirectory(transports)
