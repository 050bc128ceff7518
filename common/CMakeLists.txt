add_library(muster_common STATIC
  batch.c buffer.c channel.c codec.c column.c error.c number.c protocol.c schema.c setting.c
  resolver.c sockets.c text.c transport/local.c transport/registry.c transport/tcp.c transport/topology.c)
target_include_directories(muster_common PUBLIC ${PROJECT_SOURCE_DIR} include)
target_link_libraries(muster_common PUBLIC ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE transport/registry.c PROPERTY
  COMPILE_DEFINITIONS INSTALLED_MODULES="${libraries_from_programs}/muster")
install(DIRECTORY include/muster TYPE INCLUDE COMPONENT dev)

# Only the headers are needed: the driver is opened at run time. NVIDIA's wheels have them too.
find_path(MUSTER_CUDA_HEADERS cudaTypedefs.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include nvidia/cu13/include nvidia/cuda_runtime/include
  DOC "The directory that holds cuda.h, from CUDA 11.7 or later")
if(MUSTER_CUDA_HEADERS)
  add_library(muster_cuda STATIC driver.c)
  target_include_directories(muster_cuda SYSTEM PUBLIC ${MUSTER_CUDA_HEADERS})
  target_compile_definitions(muster_cuda PUBLIC MUSTER_HAS_CUDA)
  target_link_libraries(muster_cuda PUBLIC muster_common Threads::Threads)
else()
  message(WARNING "Leaving out pushes from GPUs: cuda.h was not found. Set CUDA_HOME.")
endif()

# A transport that is loaded on demand, from muster/ beside the libraries.
function(muster_add_module name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/muster)
  target_link_libraries(${name} PRIVATE muster_common)
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/muster COMPONENT ${name})
endfunction()

pkg_check_modules(RDMA QUIET IMPORTED_TARGET libibverbs librdmacm)
if(RDMA_FOUND)
  muster_add_module(verbs transport/verbs/endpoint.c transport/verbs/module.c
                    transport/verbs/receiver.c transport/verbs/sender.c)
  target_link_libraries(verbs PRIVATE PkgConfig::RDMA)
else()
  message(WARNING "Leaving out the verbs transport: libibverbs or librdmacm has no headers here.")
endif()

add_subdirectory(formats)
add_subdirectory(transport/ucx)
