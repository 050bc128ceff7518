muster_layer(USES common/transport common/token
  SOURCES client.c request.c ring.c uplink.c)
