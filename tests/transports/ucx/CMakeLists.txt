muster_test_program(ucx_tests harness)
target_compile_definitions(ucx_tests PRIVATE BUILT_WITH_UCX="${UCX_VERSION}")

muster_test(ucx LABELS ucx TRANSPORT ucx COMMAND ucx_tests --jobs 2)
muster_test(ucx_segment_size LABELS ucx TRANSPORT ucx
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/segment_size.sh $<TARGET_FILE:muster>)

add_executable(ucx_ports ports/ports.c)
target_link_libraries(ucx_ports PRIVATE harness)
muster_test(ucx_ports LABELS ucx COMMAND ucx_ports --jobs 2 --filter ethernet/*)

add_executable(ucx_interrupted interrupted/interrupted.c)
target_link_libraries(ucx_interrupted PRIVATE harness ${CMAKE_DL_LIBS})
target_link_options(ucx_interrupted PRIVATE LINKER:--export-dynamic)
muster_test(ucx_interrupted LABELS ucx TRANSPORT ucx COMMAND ucx_interrupted --jobs 2)

pkg_check_modules(UCX QUIET IMPORTED_TARGET ucx>=1.13)
if(UCX_FOUND)
  add_executable(ucx_event_thread
    event_thread/pause.c ${PROJECT_SOURCE_DIR}/common/transport/ucx/event_thread.c)
  target_link_libraries(ucx_event_thread PRIVATE expect PkgConfig::UCX)
  muster_test(ucx_event_thread LABELS ucx COMMAND ucx_event_thread)
endif()

pkg_check_modules(VERBS QUIET libibverbs)
if(VERBS_FOUND)
  add_executable(ucx_queue_pairs queue_pairs/queue_pairs.c)
  target_include_directories(ucx_queue_pairs SYSTEM PRIVATE ${VERBS_INCLUDE_DIRS})
  target_link_libraries(ucx_queue_pairs PRIVATE harness ${CMAKE_DL_LIBS})
  target_link_options(ucx_queue_pairs PRIVATE LINKER:--export-dynamic)
endif()

# A sanitizer's library must be the first that is loaded.
if(NOT MUSTER_SANITIZE)
  add_library(ucx_slow_close MODULE event_thread/slow_close.c)
  target_link_libraries(ucx_slow_close PRIVATE ${CMAKE_DL_LIBS})
  muster_test(ucx_reused_descriptors LABELS ucx TRANSPORT ucx
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/event_thread/reused_descriptors.sh
            $<TARGET_FILE:ucx_tests> $<TARGET_FILE:ucx_slow_close>)

  add_library(ucx_mock_efa MODULE efa/mock.c)
  target_link_libraries(ucx_mock_efa PRIVATE ${CMAKE_DL_LIBS})
  add_executable(ucx_efa efa/efa.c)
  target_link_libraries(ucx_efa PRIVATE harness)
  muster_test(ucx_efa LABELS ucx TRANSPORT ucx
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/efa/on_mock.sh $<TARGET_FILE:ucx_mock_efa>
            $<TARGET_FILE:ucx_efa> --jobs 2)
  set_tests_properties(ucx_efa PROPERTIES SKIP_RETURN_CODE 77)
endif()
