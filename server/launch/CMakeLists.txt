muster_layer(USES server/journal
  SOURCES keys.c launch.c open_counts.c worker_info.c)
