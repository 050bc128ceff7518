pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

muster_layer(USES worker/formats common/transport common/cuda common/metrics common/token
  SOURCES dataset_flags.c doctor.c doctor_gpu.c doctor_machine.c doctor_report.c doctor_trip.c
          eval.c export/destination.c export/export.c export/parts.c export/progress.c
          export/python.c export/request.c login.c outcomes.c rm.c watch/ask.c watch/grid.c
          watch/ls.c watch/screen.c watch/stats.c watch/top.c watch/views.c)
target_link_libraries(${layer} PRIVATE worker PkgConfig::JANSSON PkgConfig::UTF8PROC)
