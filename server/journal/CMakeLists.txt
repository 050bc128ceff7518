pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8)

muster_layer(USES server/base
  SOURCES format.c journal.c record.c records.c)
target_include_directories(${layer} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(${layer} PUBLIC muster_server_job)
