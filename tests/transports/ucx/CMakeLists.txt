muster_test_program(ucx_tests harness)
target_compile_definitions(ucx_tests PRIVATE BUILT_WITH_UCX="${UCX_VERSION}")

muster_test(ucx LABELS ucx TRANSPORT ucx COMMAND ucx_tests --jobs 2)
muster_test(ucx_segment_size LABELS ucx TRANSPORT ucx
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/segment_size.sh $<TARGET_FILE:muster>)
