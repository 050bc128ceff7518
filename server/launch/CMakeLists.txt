muster_layer(USES server/journal
  SOURCES launch.c worker_info.c)
