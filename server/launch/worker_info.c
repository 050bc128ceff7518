#include "server/launch/worker_info.h"

#include <stdio.h>
#include <stdlib.h>

struct worker_info *worker_info_new(uint32_t rank, uint32_t pid, const char *host)
{
    struct worker_info *worker = malloc(sizeof *worker);
    if (worker) {
        *worker = (struct worker_info){.references = 1, .status = {rank, pid}};
        snprintf(worker->status.host, HOST_BYTES, "%s", host);
    }
    return worker;
}

void worker_info_assign(struct worker_info **holder, struct worker_info *worker)
{
    if (worker)
        worker->references++;
    if (*holder && --(*holder)->references == 0)
        free(*holder);
    *holder = worker;
}

/* Raises a count to what was reported, and returns its growth. It never goes back. */
static double raise_count(uint64_t *count, uint64_t reported)
{
    uint64_t growth = reported - MIN(*count, reported);
    *count += growth;
    return (double)growth;
}

void worker_info_update(struct worker_info *worker, const struct worker_report *report,
                        struct counters *counters, int64_t now)
{
    struct worker_status *status = &worker->status;
    snprintf(status->transport_notes, NOTES_BYTES, "%s", report->transport_notes);
    snprintf(status->gpu_path, PATH_NAME_BYTES, "%s", report->gpu_path);
    snprintf(status->gpu_notes, NOTES_BYTES, "%s", report->gpu_notes);
    status->unacknowledged_bytes = report->unacknowledged_bytes;
    counter_add(&counters->stalls, raise_count(&status->stalls, report->stalls));
    counter_add(&counters->stalled_seconds,
                raise_count(&status->stalled_ms, report->stalled_ms) / 1000);
    counter_add(&counters->reconnects, raise_count(&status->reconnects, report->reconnects));
    worker->contact_at = now;
}
