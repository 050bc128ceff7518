muster_layer(USES common/base
  SOURCES batch.c cells.c column.c json.c json_check.c json_typed.c logical.c number.c
          row_checks.c schema.c)
