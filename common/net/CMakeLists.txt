muster_layer(USES common/wire
  SOURCES resolver.c sockets.c)
