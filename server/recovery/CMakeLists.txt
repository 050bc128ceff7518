muster_layer(USES server/job
  SOURCES recovery.c replay_dataset.c replay_session.c)
