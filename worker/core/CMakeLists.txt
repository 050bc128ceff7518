muster_layer(USES common/transport
  SOURCES client.c ring.c uplink.c)
