muster_layer(USES server/journal common/table
  SOURCES space.c store.c)
