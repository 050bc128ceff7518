#include "server/launch/worker_info.h"

#include <stdio.h>
#include <stdlib.h>

struct worker_info *worker_info_new(uint32_t rank, uint32_t pid, const char *host)
{
    struct worker_info *worker = malloc(sizeof *worker);
    if (worker) {
        *worker = (struct worker_info){.references = 1, .rank = rank, .pid = pid};
        snprintf(worker->host, sizeof worker->host, "%s", host);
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

/* Returns the growth. A counter never goes back, whatever a worker says. */
static double advance(uint64_t *known, uint64_t reported)
{
    uint64_t growth = reported - MIN(*known, reported);
    *known += growth;
    return (double)growth;
}

void worker_info_take_report(struct worker_info *worker, const struct worker_report *report,
                             struct stats *stats, int64_t now)
{
    snprintf(worker->transport_notes, NOTES_BYTES, "%s", report->transport_notes);
    snprintf(worker->gpu_path, PATH_NAME_BYTES, "%s", report->gpu_path);
    snprintf(worker->gpu_notes, NOTES_BYTES, "%s", report->gpu_notes);
    worker->unacknowledged_bytes = report->unacknowledged_bytes;
    stats->stalls += advance(&worker->stalls, report->stalls);
    stats->stalled_seconds += advance(&worker->stalled_ms, report->stalled_ms) / 1000;
    stats->reconnects += advance(&worker->reconnects, report->reconnects);
    worker->contact_at = now;
}
