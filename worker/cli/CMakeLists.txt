muster_layer(USES worker/core worker/formats common/transport common/cuda common/metrics
                  common/token
  SOURCES dataset_flags.c doctor/doctor.c doctor/gpu.c doctor/machine.c doctor/pair_trial.c
          doctor/pairs.c doctor/report.c doctor/round_trip.c doctor/table.c eval.c
          export/destination.c export/export.c export/parts.c export/progress.c export/python.c
          export/request.c login.c print_json.c print_metrics.c rm.c
          status/api_client.c status/grid.c status/ls.c status/screen.c status/stats.c status/top.c
          status/views.c)
target_link_libraries(${layer} PRIVATE worker PkgConfig::JANSSON PkgConfig::UTF8PROC)
