add_library(muster_common STATIC
  batch.c buffer.c channel.c codec.c column.c error.c number.c protocol.c schema.c setting.c
  sockets.c text.c transport/local.c transport/registry.c transport/tcp.c)
target_include_directories(muster_common PUBLIC ${PROJECT_SOURCE_DIR} include)
target_link_libraries(muster_common PUBLIC ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE transport/registry.c PROPERTY
  COMPILE_DEFINITIONS INSTALLED_MODULES="${libraries_from_programs}/muster")
install(DIRECTORY include/muster TYPE INCLUDE)

# A transport that is loaded on demand, from muster/ beside the libraries.
function(muster_add_module name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/muster)
  target_link_libraries(${name} PRIVATE muster_common)
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/muster)
endfunction()

pkg_check_modules(RDMA QUIET IMPORTED_TARGET libibverbs librdmacm)
if(RDMA_FOUND)
  muster_add_module(verbs transport/verbs/endpoint.c transport/verbs/module.c
                    transport/verbs/receiver.c transport/verbs/sender.c)
  target_link_libraries(verbs PRIVATE PkgConfig::RDMA)
else()
  message(WARNING "Leaving out the verbs transport: libibverbs or librdmacm has no headers here.")
endif()
