# Assertions, over Criterion.
add_library(expect STATIC expect.c skip.c)
target_link_libraries(expect PUBLIC muster_common_transport m)
if(MUSTER_SANITIZE MATCHES thread OR NOT CRITERION_FOUND)
  target_sources(expect PRIVATE plain/runner.c)
  target_include_directories(expect PUBLIC plain)
else()
  target_link_libraries(expect PUBLIC PkgConfig::CRITERION)
endif()

add_executable(skipper skipper.c)
target_link_libraries(skipper PRIVATE expect)

add_executable(scripted_rank scripted_rank.c)
target_link_libraries(scripted_rank PRIVATE worker)

# Real aggregators and workers.
add_library(harness STATIC processes.c render.c stream.c workers.c)
target_compile_definitions(harness PRIVATE BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")
target_link_libraries(harness PUBLIC expect worker Threads::Threads)
add_dependencies(harness muster scripted_rank)

# An aggregator inside the test's own process.
add_library(rig STATIC memory_disk.c rig.c)
target_link_libraries(rig PUBLIC muster_server_runtime)

add_library(limited_mount MODULE limited_mount.c)
set_target_properties(limited_mount PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(network_disk MODULE network_disk.c)
set_target_properties(network_disk PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
