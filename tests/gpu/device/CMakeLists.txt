# The programs that tests/gpu/run.sh takes to the GPU's machine, over the wheel's libworker.
cmake_minimum_required(VERSION 3.20)
if(NOT DEFINED ENV{CUDAARCHS})
  # The oldest that CUDA 13 builds for. The driver compiles its PTX for any later GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
set(CMAKE_BUILD_TYPE Release)
project(muster_gpu LANGUAGES C CUDA)
get_filename_component(examples ${PROJECT_SOURCE_DIR}/../../../examples ABSOLUTE)
find_package(Muster REQUIRED)
add_library(worker ALIAS Muster::worker)

# That machine need have only libc and the driver. run.sh unpacks the wheel into packages/.
add_link_options(-static-libgcc $<$<LINK_LANGUAGE:CUDA>:-static-libstdc++>)
set(CMAKE_INSTALL_RPATH $ORIGIN/../packages/muster/lib)

set(MUSTER_CUDA_HEADERS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
add_subdirectory(${examples} examples)
add_executable(scores ${examples}/cuda/scores.cu)
target_link_libraries(scores PRIVATE worker)
find_package(Threads REQUIRED)
foreach(program features lifetime streams)
  add_executable(${program} ${program}.cu)
  target_link_libraries(${program} PRIVATE worker Threads::Threads)
endforeach()
install(TARGETS digits digits_gpu scores features lifetime streams DESTINATION programs)
