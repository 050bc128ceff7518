muster_test_program(durability harness)
target_compile_definitions(durability PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
muster_test(durability LABELS durability races
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_mounts.sh $<TARGET_FILE:durability> --jobs 4)
