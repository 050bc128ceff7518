muster_layer(USES common/wire common/compute common/token
  SOURCES log.c stats.c)
