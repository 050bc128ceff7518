/* What this process may use, by its machine, its resource limits and its control groups. /proc and
 * /sys are looked for under `root`, which is "" outside tests. */
#ifndef SERVER_RUNTIME_PROCESS_LIMITS_H
#define SERVER_RUNTIME_PROCESS_LIMITS_H

#include <stdint.h>

/* The bytes of memory: the machine's, or the least limit on its control group and those above. */
uint64_t process_memory_limit(const char *root);

/* The cores: those of its affinity mask, or fewer if a control group has a quota of CPU time. A
 * part of a core counts as one. */
uint64_t process_core_limit(const char *root);

/* The processes and threads that its user or its control group may have, whichever is less. */
uint64_t process_thread_limit(const char *root);

/* The descriptors that it may have open. */
uint64_t process_descriptor_limit(void);

#endif
