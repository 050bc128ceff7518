add_executable(scores scores.cu)
target_link_libraries(scores PRIVATE worker)
set_target_properties(scores PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
