muster_layer(USES server/journal common/table
  SOURCES space.c spill.c spill_file.c store.c)
