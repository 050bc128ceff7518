muster_layer(USES server/dataset
  SOURCES aggregator.c handles.c open.c retention.c session.c)
