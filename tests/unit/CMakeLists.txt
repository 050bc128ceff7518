file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# libworker's own objects, since the shared library hides its private functions.
add_executable(unit ${sources} $<TARGET_OBJECTS:worker>)
target_sources(unit PRIVATE ${PROJECT_SOURCE_DIR}/server/cli/memory_limit.c)
target_link_libraries(unit PRIVATE harness muster_server_job muster_common_arrow muster_worker_cuda)
muster_test(unit LABELS unit quick COMMAND unit)
