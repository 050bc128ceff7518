muster_test_program(durability harness)
target_compile_definitions(durability PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
