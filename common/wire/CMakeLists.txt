muster_layer(USES common/columns
  SOURCES channel.c codec.c greeting.c protocol.c)
