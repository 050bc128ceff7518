set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE worker m)

if(MUSTER_CUDA_HEADERS)
  add_executable(digits_gpu digits/digits.c digits/gpu.c)
  target_compile_definitions(digits_gpu PRIVATE DIGITS_ON_GPU)
  target_include_directories(digits_gpu SYSTEM PRIVATE ${MUSTER_CUDA_HEADERS})
  target_link_libraries(digits_gpu PRIVATE worker m ${CMAKE_DL_LIBS})
endif()
