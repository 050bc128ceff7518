muster_layer(USES worker/core
  SOURCES shared_client.c thread.c)
