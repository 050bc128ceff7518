muster_test_program(simulate rig muster_worker_core)

if(MUSTER_SANITIZE)
  muster_test(simulation LABELS simulation COMMAND simulate 300)
else()
  muster_test(simulation LABELS simulation COMMAND simulate 1000)
endif()
