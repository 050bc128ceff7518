muster_layer(USES common/transport
  SOURCES client.c request.c ring.c uplink.c)
