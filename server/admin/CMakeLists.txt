file(GLOB_RECURSE dashboard CONFIGURE_DEPENDS dashboard/*)
add_custom_command(OUTPUT assets.c
  COMMAND ${CMAKE_COMMAND} -D DIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/dashboard
          -D OUTPUT=assets.c -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${dashboard} VERBATIM)

muster_layer(USES server/job common/transport
  SOURCES assets.c datasets.c jobs.c nics.c query.c repeats.c request.c results.c routes.c
          rows.c totals.c)
