pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_pthreads)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8)

file(GLOB metrics CONFIGURE_DEPENDS metrics/*.c)

# The part that does no I/O but through tables, which the simulator drives too.
add_library(muster_aggregator STATIC
  assembly/dense.c assembly/duplicates.c assembly/fields.c assembly/gather.c assembly/index.c
  assembly/key.c assembly/sorted.c assembly/table.c assembly/tiles.c
  base/log.c base/pages.c base/pool.c base/sort.c
  core/aggregator.c core/connection.c core/dataset.c core/downlink.c core/errands.c core/handles.c
  core/ingest.c core/launch.c core/load.c core/open.c core/promises.c core/records.c
  core/recovery.c core/replay_dataset.c core/replay_session.c core/requests.c core/result.c
  core/retention.c core/roster.c core/seal.c core/session.c core/token.c core/waits.c
  journal/directory.c journal/journal.c journal/record.c
  store/chunk.c store/room.c store/store.c ${metrics})
target_include_directories(muster_aggregator SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(muster_aggregator PUBLIC muster_common PkgConfig::CRYPTO Threads::Threads m)

file(GLOB commands CONFIGURE_DEPENDS cli/*.c cli/*/*.c)
add_executable(muster ${commands} listening.c loop.c service.c syncer.c)
target_link_libraries(muster PRIVATE muster_aggregator PkgConfig::EVENT PkgConfig::JANSSON worker)
target_link_libraries(muster PRIVATE $<TARGET_NAME_IF_EXISTS:muster_cuda>)
set_target_properties(muster PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS muster)
