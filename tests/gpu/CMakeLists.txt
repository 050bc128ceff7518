# What is built on the GPU's own machine: the CUDA programs, which need nvcc, and the Python package,
# which has to suit that machine's Python. The rest of Muster may have been built elsewhere.
cmake_minimum_required(VERSION 3.20)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # The oldest that CUDA 13 builds for. The driver compiles its PTX for any later GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
project(muster_gpu LANGUAGES C CUDA)

option(MUSTER_PYTHON "Build the Python package, into python/ in the build directory" OFF)
set(MUSTER_BUILD "" CACHE PATH "Where Muster has been built")
get_filename_component(top ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)
add_library(worker SHARED IMPORTED)
set_target_properties(worker PROPERTIES IMPORTED_LOCATION ${MUSTER_BUILD}/lib/libworker.so)
target_include_directories(worker INTERFACE ${top}/worker/include ${top}/common/include)

add_executable(streams streams.cu)
target_link_libraries(streams PRIVATE worker)
add_subdirectory(${top}/examples/cuda example)

if(MUSTER_PYTHON)
  find_package(Threads REQUIRED)
  add_library(muster_common STATIC IMPORTED)
  set_target_properties(muster_common PROPERTIES
    IMPORTED_LOCATION ${MUSTER_BUILD}/common/libmuster_common.a)
  target_include_directories(muster_common INTERFACE ${top})
  add_library(muster_formats STATIC IMPORTED)
  set_target_properties(muster_formats PROPERTIES
    IMPORTED_LOCATION ${MUSTER_BUILD}/common/formats/libmuster_formats.a)
  target_link_libraries(muster_formats INTERFACE muster_common)
  add_subdirectory(${top}/worker/python package)
endif()
