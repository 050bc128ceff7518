file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# libworker's own objects, since the shared library hides its private functions.
add_executable(unit ${sources} $<TARGET_OBJECTS:worker>)
target_link_libraries(unit PRIVATE
  harness rig muster_server_cli muster_common_arrow muster_worker_cuda)
muster_test(unit LABELS unit quick COMMAND unit)
