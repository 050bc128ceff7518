muster_layer(USES server/job common/transport
  SOURCES connection.c downlink.c errands.c ingest.c requests.c waits.c)
