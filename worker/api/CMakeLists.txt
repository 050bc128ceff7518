add_library(worker SHARED
  abi.c close.c config.c dataset.c fetch.c open.c open_counts.c process.c progress.c push.c
  relogin.c renewal.c result.c row_rules.c token_file.c worker.c)
muster_layer(TARGET worker USES worker/cuda worker/include common/arrow common/metrics)
add_library(Muster::worker ALIAS worker)
target_include_directories(worker PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/worker/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>)
# It is never unloaded, because its fork handlers and threads outlive a dlclose.
target_link_options(worker PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libworker.map LINKER:--no-undefined-version
  LINKER:-z,nodelete)
set_target_properties(worker PROPERTIES
  SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libworker.map)

if(SKBUILD)
  # A wheel turns each symbolic link into a copy, so there libworker.so is a linker script.
  set(link_name NAMELINK_SKIP)
  file(GENERATE OUTPUT libworker.so CONTENT "INPUT($<TARGET_FILE_NAME:worker>)\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libworker.so TYPE LIB COMPONENT dev)
else()
  set(link_name NAMELINK_COMPONENT dev)
  set_target_properties(worker PROPERTIES VERSION ${PROJECT_VERSION})
endif()
install(TARGETS worker EXPORT Muster
  LIBRARY COMPONENT library ${link_name}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
