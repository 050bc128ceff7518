/* What the kernel says of a process. */
#ifndef TESTS_SUPPORT_C_PROCESS_STATUS_H
#define TESTS_SUPPORT_C_PROCESS_STATUS_H

#include <stdlib.h>

#include "tests/support/c/harness.h"

/* The number after `label` in /proc/PID/status. */
static inline uint64_t process_status(pid_t pid, const char *label, int base)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *file = fopen(line, "re");
    TRUE(file);
    do
        TRUE(fgets(line, sizeof line, file));
    while (strncmp(line, label, strlen(label)) != 0);
    fclose(file);
    return strtoull(line + strlen(label), NULL, base);
}

/* The bytes that a line such as "RssAnon:" gives in KiB. */
static inline int64_t process_memory(pid_t pid, const char *label)
{
    return (int64_t)process_status(pid, label, 10) * 1024;
}

#endif
