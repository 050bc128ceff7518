pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_extra libevent_pthreads)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8)

# The part that does no I/O but through tables, which the simulator drives too.
file(GLOB aggregator CONFIGURE_DEPENDS
  assembly/*.c base/*.c core/*.c journal/*.c metrics/*.c store/*.c)
add_library(muster_aggregator STATIC ${aggregator})
target_include_directories(muster_aggregator SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(muster_aggregator PUBLIC muster_common PkgConfig::CRYPTO Threads::Threads m)

# What answers those who watch, with the dashboard's files. It does no I/O either.
file(GLOB admin CONFIGURE_DEPENDS admin/*.c)
file(GLOB_RECURSE dashboard CONFIGURE_DEPENDS admin/dashboard/*)
add_custom_command(OUTPUT assets.c
  COMMAND ${CMAKE_COMMAND} -D DIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/admin/dashboard
          -D OUTPUT=assets.c -P ${CMAKE_CURRENT_SOURCE_DIR}/admin/embed.cmake
  DEPENDS admin/embed.cmake ${dashboard} VERBATIM)
add_library(muster_admin STATIC ${admin} assets.c)
target_link_libraries(muster_admin PUBLIC muster_aggregator)

file(GLOB commands CONFIGURE_DEPENDS cli/*.c cli/*/*.c)
add_executable(muster ${commands} desk/desk.c desk/http.c desk/inquiries.c desk/watchers.c
  listening.c loop.c service.c syncer.c)
target_link_libraries(muster PRIVATE muster_admin PkgConfig::EVENT PkgConfig::JANSSON worker)
target_link_libraries(muster PRIVATE muster_formats $<TARGET_NAME_IF_EXISTS:muster_cuda>)
set_target_properties(muster PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS muster)
