muster_layer(USES server/store server/launch common/metrics
  SOURCES announce.c completeness.c dataset.c event.c load.c metric_list.c participant.c progress.c
          promises.c records.c result.c rows.c spec.c state.c summary.c unfinished_ranks.c work.c)
