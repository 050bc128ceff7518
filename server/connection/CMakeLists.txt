muster_layer(USES server/job common/transport
  SOURCES connection.c downlink.c ingest.c pending.c requests.c waits.c)
