add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE worker m)
set_target_properties(digits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
