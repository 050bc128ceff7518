/* How much memory this process may use. */
#ifndef SERVER_CLI_ALLOWANCE_H
#define SERVER_CLI_ALLOWANCE_H

#include <stdint.h>

/* The machine's, or the least limit on the process's control group and those above it.
 * /proc and /sys are looked for under `root`, which is "" outside tests. */
uint64_t allowance_of_memory(const char *root);

#endif
