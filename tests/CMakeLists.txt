pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# Criterion finds tests by their symbols. Optimising its macros would only slow the build.
set(CMAKE_C_VISIBILITY_PRESET default)
add_compile_options(-O1)

add_library(expect STATIC support/expect.c)
target_link_libraries(expect PUBLIC muster_common_transport m)
if(MUSTER_SANITIZE MATCHES thread)
  target_sources(expect PRIVATE support/plain/runner.c)
  target_include_directories(expect PUBLIC support/plain)
else()
  target_link_libraries(expect PUBLIC PkgConfig::CRITERION)
endif()

add_executable(puppet support/puppet.c)
target_link_libraries(puppet PRIVATE worker)

add_library(harness STATIC support/processes.c support/render.c support/stream.c support/workers.c)
target_compile_definitions(harness PRIVATE BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")
target_link_libraries(harness PUBLIC expect worker Threads::Threads)

# One program from the C files in a directory.
function(muster_add_suite name directory)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.c)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

muster_add_suite(unit unit expect muster_server_job)
target_sources(unit PRIVATE ${PROJECT_SOURCE_DIR}/worker/api/config.c)
target_include_directories(unit PRIVATE ${PROJECT_SOURCE_DIR}/worker/include)

add_library(rig STATIC support/memory_disk.c support/rig.c)
target_link_libraries(rig PUBLIC muster_server_runtime)

muster_add_suite(simulate simulation rig muster_worker_core)
muster_add_suite(faults faults rig)
# It holds libworker's own objects, since the linker cannot wrap the calls of a shared library.
muster_add_suite(worker_faults faults/worker
  harness muster_common_arrow muster_worker_cuda muster_worker_formats)
target_sources(worker_faults PRIVATE faults/heap.c $<TARGET_OBJECTS:worker>)
foreach(target faults worker_faults)
  target_link_options(${target} PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free)
endforeach()

foreach(target frames http journal)
  add_executable(fuzz_${target} fuzz/${target}.c)
  target_link_libraries(fuzz_${target} PRIVATE rig)
  if(MUSTER_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${target} PRIVATE fuzz/replay.c)
  endif()
endforeach()
pkg_check_modules(TEST_JANSSON REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(fuzz_http PRIVATE muster_server_admin PkgConfig::TEST_JANSSON)

muster_add_suite(e2e e2e harness)
muster_add_suite(durability durability harness)
target_sources(durability PRIVATE ${PROJECT_SOURCE_DIR}/server/cli/memory_limit.c)
target_compile_definitions(durability PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
muster_add_suite(conformance conformance harness)
if(TARGET verbs)
  pkg_check_modules(TEST_RDMA REQUIRED IMPORTED_TARGET libibverbs librdmacm)
  muster_add_suite(rdma rdma harness PkgConfig::TEST_RDMA)
  # Its own rdma_create_qp would otherwise make the real one look unneeded.
  target_link_options(rdma PRIVATE LINKER:--no-as-needed)
  set_target_properties(rdma PROPERTIES ENABLE_EXPORTS ON)
endif()
if(MUSTER_CUDA_HEADERS)
  add_subdirectory(cuda)
endif()
add_subdirectory(deploy)
add_subdirectory(networks)
