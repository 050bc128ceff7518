muster_layer(USES server/store server/launch common/metrics
  SOURCES announce.c dataset.c load.c progress.c promises.c recall.c result.c roster.c seal.c)
