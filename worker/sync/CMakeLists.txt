muster_layer(USES worker/core
  SOURCES thread.c)
