muster_layer(USES common/net
  SOURCES local.c modules.c nic_filter.c port_cache.c port_errors.c port_tables.c ports.c
          rdma_settings.c registry.c set.c sysfs.c tcp.c topology.c ucx/devices.c ucx/loader.c)
target_link_libraries(${layer} PUBLIC ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE modules.c PROPERTY
  COMPILE_DEFINITIONS INSTALLED_MODULES="${libraries_from_programs}/muster")

# A transport that is loaded on demand, from muster/ beside the libraries.
function(muster_add_module name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/muster)
  target_link_libraries(${name} PRIVATE ${layer})
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/muster COMPONENT ${name})
endfunction()

if(PKG_CONFIG_FOUND)
  pkg_check_modules(RDMA QUIET IMPORTED_TARGET libibverbs librdmacm)
  pkg_check_modules(UCX QUIET IMPORTED_TARGET ucx>=1.13)
endif()

if(RDMA_FOUND)
  muster_add_module(verbs
    verbs/address.c verbs/cm.c verbs/device.c verbs/endpoint.c verbs/module.c verbs/pairing.c
    verbs/queues.c verbs/receiver.c verbs/sender.c)
  target_link_libraries(verbs PRIVATE PkgConfig::RDMA)
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES PkgConfig::RDMA)
  foreach(function ibv_reg_dmabuf_mr ibv_is_fork_initialized) # of rdma-core 34 and 35
    string(TOUPPER HAVE_${function} result)
    check_symbol_exists(${function} infiniband/verbs.h ${result})
    if(${result})
      target_compile_definitions(verbs PRIVATE ${result})
    endif()
  endforeach()
  unset(CMAKE_REQUIRED_LIBRARIES)
else()
  message(WARNING "Leaving out the verbs transport. It needs pkg-config, and librdmacm-dev on "
                  "Debian, rdma-core-devel on Fedora or rdma-core on conda-forge.")
endif()

if(UCX_FOUND)
  muster_add_module(ucx
    ucx/context.c ucx/event_thread.c ucx/link.c ucx/module.c ucx/receiver.c ucx/sender.c
    ucx/shared_worker.c)
  target_link_libraries(ucx PRIVATE PkgConfig::UCX)
else()
  message(WARNING "Leaving out the ucx transport. It needs pkg-config, and UCX 1.13 or later: "
                  "libucx-dev on Debian, ucx-devel on Fedora or ucx on conda-forge.")
endif()
