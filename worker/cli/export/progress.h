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

/* Nothing is shown unless it is `wanted` and the standard error is a terminal. */
void progress_begin(struct progress *progress, int64_t total_rows, bool wanted);
void progress_update(struct progress *progress, int64_t rows, uint64_t bytes);

/* Takes the line away. Any thread may. */
void progress_clear(struct progress *progress);

#endif
