muster_layer(USES common/base
  SOURCES pages.c pool.c sort.c)
