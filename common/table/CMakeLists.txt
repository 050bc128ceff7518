muster_layer(USES common/columns common/compute
  SOURCES chunk.c dense.c duplicates.c fields.c gather.c index.c key.c sorted.c table.c tiles.c)
