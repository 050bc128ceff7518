# The stand-in for libcuda.so.1. It needs no test framework, so deploy/demo.sh can build it alone.
cmake_minimum_required(VERSION 3.20)
project(muster_standin LANGUAGES C)
get_filename_component(top ${PROJECT_SOURCE_DIR}/../../../.. ABSOLUTE)
if(PROJECT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  # MUSTER_BUILD names a build of Muster, which has found these already.
  load_cache(${MUSTER_BUILD} READ_WITH_PREFIX "" MUSTER_CUDA_HEADERS RDMA_FOUND)
  find_package(Threads REQUIRED)
endif()

add_library(standin SHARED context.c memory.c stream.c)
if(RDMA_FOUND)
  target_sources(standin PRIVATE nic.c)
endif()
# In a directory of its own, so that only a program that asks for it finds it.
set_target_properties(standin PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/standin)
target_compile_definitions(standin PRIVATE _GNU_SOURCE)
target_include_directories(standin SYSTEM PUBLIC ${MUSTER_CUDA_HEADERS})
target_include_directories(standin PRIVATE ${top} ${top}/common/include)
target_link_libraries(standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
