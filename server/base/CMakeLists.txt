muster_layer(USES common/wire common/compute common/token
  SOURCES audit.c check.c hash.c hash_table.c lock.c log.c mapped.c nic_counters.c stats.c
          traffic.c waker.c)
target_include_directories(${layer} SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
