pkg_check_modules(SIMULATION_JANSSON REQUIRED IMPORTED_TARGET jansson)
muster_test_program(simulate rig muster_worker_core PkgConfig::SIMULATION_JANSSON)
file(GLOB runs CONFIGURE_DEPENDS launches/*.c lifecycle/*.c transfer/*.c)
target_sources(simulate PRIVATE ${runs})
# tasks.c takes the place of the pool's threads, and transitions.c watches each dataset's events.
target_link_options(simulate PRIVATE LINKER:--wrap=pool_submit,--wrap=pool_for,--wrap=dataset_apply)

if(MUSTER_SANITIZE)
  muster_test(simulation LABELS simulation COMMAND simulate 1200)
else()
  muster_test(simulation LABELS simulation COMMAND simulate 10000)
  muster_test(simulation_short LABELS quick COMMAND simulate 800)
endif()
