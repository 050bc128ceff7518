/* One line on the terminal that says how far a long export has come. */
#ifndef WORKER_CLI_EXPORT_PROGRESS_H
#define WORKER_CLI_EXPORT_PROGRESS_H

#include <stdbool.h>

#include "common/base/base.h"

struct progress {
    int64_t total_rows;
    int64_t started_ms;
    int64_t next_ms; /* NEVER if nothing is to be shown */
    _Atomic bool shown;
};

/* Starts the clock for the progress line of an export of `total_rows` rows. The line is shown only
 * if it is `wanted` and standard error is a terminal. */
void progress_begin(struct progress *progress, int64_t total_rows, bool wanted);

/* Redraws the progress line with the totals so far, at most a few times a second. */
void progress_update(struct progress *progress, int64_t rows, uint64_t bytes);

/* Erases the progress line. Any thread may call it. */
void progress_clear(struct progress *progress);

#endif
