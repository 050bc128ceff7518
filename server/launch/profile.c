#include "server/launch/profile.h"

#include <stdio.h>
#include <stdlib.h>

struct profile *profile_new(uint32_t rank, uint32_t pid, const char *host)
{
    struct profile *profile = malloc(sizeof *profile);
    if (profile) {
        *profile = (struct profile){.references = 1, .rank = rank, .pid = pid};
        snprintf(profile->host, sizeof profile->host, "%s", host);
    }
    return profile;
}

void profile_assign(struct profile **holder, struct profile *profile)
{
    if (profile)
        profile->references++;
    if (*holder && --(*holder)->references == 0)
        free(*holder);
    *holder = profile;
}

/* Returns the growth. A counter never goes back, whatever a worker says. */
static double advance(uint64_t *known, uint64_t reported)
{
    uint64_t growth = reported - MIN(*known, reported);
    *known += growth;
    return (double)growth;
}

void profile_take_report(struct profile *profile, const struct worker_report *report,
                         struct stats *stats, int64_t now)
{
    snprintf(profile->transport_notes, NOTES_BYTES, "%s", report->transport_notes);
    snprintf(profile->gpu_path, PATH_NAME_BYTES, "%s", report->gpu_path);
    snprintf(profile->gpu_notes, NOTES_BYTES, "%s", report->gpu_notes);
    profile->unacknowledged_bytes = report->unacknowledged_bytes;
    stats->stalls += advance(&profile->stalls, report->stalls);
    stats->stalled_seconds += advance(&profile->stalled_ms, report->stalled_ms) / 1000;
    stats->reconnects += advance(&profile->reconnects, report->reconnects);
    profile->contact_at = now;
}
