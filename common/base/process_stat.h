/* What /proc says of a process on this host. */
#ifndef COMMON_BASE_PROCESS_STAT_H
#define COMMON_BASE_PROCESS_STAT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "common/base/buffer.h"

struct process_stat {
    pid_t parent;        /* 0 if it has none in this pid namespace */
    uint64_t started_at; /* in clock ticks since boot; with the pid, it identifies the process */
    bool has_exited;     /* and waits to be reaped */
    uint32_t ignored_signals; /* bit N - 1 is set if it ignores signal N */
    char name[16];            /* its program's, cut to 15 bytes */
};

/* Reads /proc/PID/stat. Returns false if there is no such process, or /proc does not show it. */
bool process_stat_read(pid_t pid, struct process_stat *out);

/* Writes the target of /proc/PID/NAME to `out`, or "" if it is hidden, and returns `out`. */
const char *process_read_link(pid_t pid, const char *name, char out[static PATH_MAX]);

/* Reads /proc/PID/NAME, which holds texts that each end in NUL, as "cmdline" and "environ" do. The
 * caller frees the buffer. It is empty if /proc does not show the file. */
struct buffer process_read_texts(pid_t pid, const char *name);

/* Loops with `text` as each text in a buffer from process_read_texts. */
#define FOR_EACH_TEXT(text, texts)                                                                 \
    for (const char *(text) = (const char *)(texts)->data;                                         \
         (text) && (text) < (const char *)(texts)->data + (texts)->size;                           \
         (text) += strlen(text) + 1)

/* The value that an entry of "environ" gives the variable `name`. NULL if it sets another, or
 * `name` is NULL. */
const char *process_entry_value(const char *entry, const char *name);

#endif
