muster_layer(USES common/columns common/compute
  SOURCES build.c chunk.c dense.c duplicates.c fields.c gather.c index.c indexer.c key.c sorted.c
          table.c tiles.c)
