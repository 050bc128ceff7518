muster_layer(USES common/base
  SOURCES batch.c column.c number.c schema.c)
