# Only the headers are needed: the driver is opened at run time. NVIDIA's wheels have them too.
find_path(MUSTER_CUDA_HEADERS cudaTypedefs.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH ENV CONDA_PREFIX PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include nvidia/cu13/include nvidia/cuda_runtime/include
                targets/x86_64-linux/include targets/sbsa-linux/include
  DOC "The directory that holds cuda.h, from CUDA 11.7 or later")
if(MUSTER_CUDA_HEADERS)
  muster_layer(USES common/base SOURCES driver.c)
  target_include_directories(${layer} SYSTEM PUBLIC ${MUSTER_CUDA_HEADERS})
  target_compile_definitions(${layer} PUBLIC MUSTER_HAS_CUDA)
  target_link_libraries(${layer} PUBLIC ${CMAKE_DL_LIBS})
else()
  muster_layer(USES common/base)
  message(WARNING "Leaving out pushes from GPUs: cuda.h was not found. Set CUDA_HOME.")
endif()
