pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_extra libevent_pthreads)

muster_layer(USES server/recovery server/connection server/admin
  SOURCES desk/desk.c desk/http.c desk/inquiries.c desk/watchers.c directory.c listening.c loop.c
          service.c syncer.c)
target_link_libraries(${layer} PUBLIC PkgConfig::EVENT)
