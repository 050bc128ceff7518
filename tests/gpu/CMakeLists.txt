# The CUDA programs, as a project of their own: it needs nvcc, which Muster itself does not.
cmake_minimum_required(VERSION 3.20)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # The oldest that CUDA 13 builds for. The driver compiles its PTX for any later GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
project(muster_gpu LANGUAGES CUDA)

set(MUSTER_BUILD "" CACHE PATH "Where Muster has been built")
get_filename_component(top ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)
add_library(worker SHARED IMPORTED)
set_target_properties(worker PROPERTIES IMPORTED_LOCATION ${MUSTER_BUILD}/lib/libworker.so)
target_include_directories(worker INTERFACE ${top}/worker/include ${top}/common/include)

add_executable(streams streams.cu)
target_link_libraries(streams PRIVATE worker)
add_subdirectory(${top}/examples/cuda example)
