muster_layer(USES common/columns
  SOURCES export.c)
