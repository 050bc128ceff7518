muster_layer(USES common/transport common/token
  SOURCES client.c link_choice.c pairs.c rails.c request.c ring.c uplink.c)
