muster_layer(USES common/columns common/compute
  SOURCES build.c chunk.c conflicts.c conversions.c dense.c fields.c gather.c index.c indexer.c
          key.c order.c push_table.c repeated_values.c resumed_repeats.c rounding.c
          sampler_repeats.c sorted.c table.c tiles.c)
target_link_libraries(${layer} PUBLIC m)
