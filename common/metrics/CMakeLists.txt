muster_layer(USES common/table
  SOURCES engine/batch_values.c
          engine/binding.c engine/block.c engine/bootstrap.c engine/groups.c engine/keys.c
          engine/patterns.c engine/readings.c engine/report.c engine/run.c engine/scan.c engine/scoring.c engine/sort_cache.c json.c
          kinds/accuracy.c kinds/agreement.c kinds/areas.c kinds/averages.c
          kinds/candidates.c kinds/class_scores.c kinds/curves.c
          kinds/pair_count.c kinds/partition.c kinds/probabilities.c kinds/queries.c kinds/ranking.c
          kinds/ratios.c kinds/registry.c kinds/regression.c kinds/retrieval.c kinds/spearman.c
          kinds/summaries.c kinds/tally.c kinds/unlisted.c
          metric_results.c parse/arguments.c parse/parse.c
          preview.c)
target_link_libraries(${layer} PUBLIC m)
