muster_layer(USES server/journal common/table
  SOURCES room.c store.c)
