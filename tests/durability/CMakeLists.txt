muster_test_program(durability harness)
muster_test(durability LABELS durability quick races
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_mounts.sh $<TARGET_FILE:durability> --jobs 4)
