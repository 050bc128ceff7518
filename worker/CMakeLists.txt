# The part that does no I/O, which the simulator drives too.
add_library(muster_client STATIC core/client.c core/ring.c core/uplink.c)
target_link_libraries(muster_client PUBLIC muster_common)

add_library(worker SHARED
  arrow.c config.c dataset.c process.c progress.c push.c result.c wait.c worker.c)
add_library(Muster::worker ALIAS worker)
target_include_directories(worker PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>)
target_link_libraries(worker PRIVATE muster_client Threads::Threads)
if(TARGET muster_cuda)
  target_sources(worker PRIVATE
    cuda/copy.c cuda/enqueue.c cuda/gate.c cuda/gpu.c cuda/path.c cuda/staging.c cuda/watcher.c)
  target_link_libraries(worker PRIVATE muster_cuda)
else()
  target_sources(worker PRIVATE cuda/absent.c)
endif()
# It is never unloaded, because its fork handlers and threads outlive a dlclose.
target_link_options(worker PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libworker.map LINKER:--no-undefined-version
  LINKER:-z,nodelete)
set_target_properties(worker PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libworker.map)
install(TARGETS worker EXPORT Muster
  LIBRARY COMPONENT library NAMELINK_COMPONENT dev
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/muster TYPE INCLUDE COMPONENT dev)
