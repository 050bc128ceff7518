muster_layer(USES server/recovery server/connection server/admin
  SOURCES admin_server/admin_server.c admin_server/answer.c admin_server/clients.c
          admin_server/http.c admin_server/queries.c directory.c listening.c loop.c
          owner_name.c ownership.c process_limits.c secret_watch.c service.c)
target_link_libraries(${layer} PUBLIC PkgConfig::EVENT)
