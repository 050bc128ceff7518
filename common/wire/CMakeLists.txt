muster_layer(USES common/columns
  SOURCES channel.c codec.c protocol.c)
