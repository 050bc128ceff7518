add_executable(muster embedded.c host.c main.c memory_limit.c notify.c run.c serve.c settings.c
  token.c)
muster_layer(TARGET muster USES server/runtime worker/cli)
set_target_properties(muster PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS muster)
