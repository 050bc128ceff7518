muster_layer(USES common/base
  SOURCES budget.c pool.c sort.c)
