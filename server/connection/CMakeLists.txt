muster_layer(USES server/job common/transport
  SOURCES answers.c claims.c connection.c downlink.c ingest.c link_stats.c link_ticket.c
          pending.c requests.c waits.c)
