# The programs that need nvcc, for the GPU's machine, over the packed build in MUSTER_PACKED.
cmake_minimum_required(VERSION 3.20)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # The oldest that CUDA 13 builds for. The driver compiles its PTX for any later GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
project(muster_gpu LANGUAGES CUDA)
get_filename_component(top ${PROJECT_SOURCE_DIR}/../../.. ABSOLUTE)
find_package(Muster REQUIRED PATHS ${MUSTER_PACKED} NO_DEFAULT_PATH)
add_library(worker ALIAS Muster::worker)

add_executable(streams streams.cu)
target_link_libraries(streams PRIVATE worker)
add_subdirectory(${top}/examples/cuda example)
