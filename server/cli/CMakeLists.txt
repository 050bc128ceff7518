muster_layer(USES server/runtime worker/cli
  SOURCES children.c default_journal.c descendants.c embedded.c exit_guard.c forwarding.c
          group_signals.c host.c notify.c other_hosts.c run.c run_environment.c
          serve.c settings.c slurm_memory.c token.c)

add_executable(muster main.c)
target_link_libraries(muster PRIVATE ${layer})
set_target_properties(muster PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS muster)
