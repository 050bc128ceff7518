muster_layer(USES server/job
  SOURCES recovery.c replay.c replay_dataset.c replay_launch.c replay_session.c)
