/* How much memory this process may use. */
#ifndef SERVER_CLI_MEMORY_LIMIT_H
#define SERVER_CLI_MEMORY_LIMIT_H

#include <stdint.h>

/* The bytes of memory that this process may use: the machine's, or the least limit on its control
 * group and those above it. /proc and /sys are looked for under `root`, which is "" outside
 * tests. */
uint64_t process_memory_limit(const char *root);

#endif
