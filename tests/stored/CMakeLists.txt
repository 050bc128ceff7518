muster_test_program(stored harness)
target_compile_definitions(stored PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
muster_test(stored LABELS stored quick races COMMAND stored)
