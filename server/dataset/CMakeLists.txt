muster_layer(USES server/store server/launch common/metrics
  SOURCES announce.c dataset.c load.c progress.c promises.c result.c saved_summary.c seal.c
          unfinished_ranks.c)
