muster_layer(USES common/table
  SOURCES accuracy.c agreement.c areas.c arguments.c binding.c block.c bootstrap.c candidates.c
          contest.c curves.c dealing.c groups.c json.c keys.c parse.c probabilities.c queries.c
          ranking.c ratios.c registry.c regression.c report.c retrieval.c scan.c scorecard.c
          scoring.c spearman.c summaries.c tally.c)
target_link_libraries(${layer} PUBLIC m)
