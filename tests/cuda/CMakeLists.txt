# In a directory of its own, so that only a test that asks for it finds it.
add_library(standin SHARED standin/context.c standin/memory.c standin/stream.c)
set_target_properties(standin PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin)
target_include_directories(standin SYSTEM PUBLIC ${MUSTER_CUDA_HEADERS})
target_include_directories(standin PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/common/include)
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(staging faults.c pushes.c strides.c tensors.c)
target_link_libraries(staging PRIVATE standin harness)

if(TARGET verbs)
  target_sources(standin PRIVATE standin/nic.c)
  add_executable(gpudirect paths.c rails.c tensors.c)
  target_link_libraries(gpudirect PRIVATE standin harness)
  set_target_properties(gpudirect PROPERTIES ENABLE_EXPORTS ON)
endif()
