muster_layer(USES server/journal common/table
  SOURCES reservation.c store.c)
