/* What an admin is shown of one worker. Its session, its participants and its slot share it, so it
 * can still be seen after the worker has gone. Everything here needs the aggregator's lock. */
#ifndef SERVER_LAUNCH_WORKER_INFO_H
#define SERVER_LAUNCH_WORKER_INFO_H

#include "common/wire/protocol.h"
#include "server/base/stats.h"

enum presence { WORKER_DISCONNECTED, WORKER_CONNECTED, WORKER_LEFT, WORKER_LOST };

enum { HOST_BYTES = 64, PATH_NAME_BYTES = 16, NOTES_BYTES = 256 };

struct worker_info {
    uint32_t references;
    uint32_t rank;
    uint32_t pid;
    char host[HOST_BYTES];
    enum presence presence;
    int64_t contact_at; /* its last login, report or push */
    char transport[PATH_NAME_BYTES];
    struct flow flow;

    /* From its last report. */
    char transport_notes[NOTES_BYTES];
    char gpu_path[PATH_NAME_BYTES];
    char gpu_notes[NOTES_BYTES];
    uint64_t unacknowledged_bytes;
    uint64_t stalls;
    uint64_t stalled_ms;
    uint64_t reconnects;
};

/* Returns NULL if there is no memory. */
struct worker_info *worker_info_new(uint32_t rank, uint32_t pid, const char *host);

/* Makes `*holder` refer to `worker`, and lets go of the one that it had. Either may be NULL. */
void worker_info_assign(struct worker_info **holder, struct worker_info *worker);

/* Takes the figures over, and adds what is new in them to the counters. */
void worker_info_take_report(struct worker_info *worker, const struct worker_report *report,
                             struct stats *stats, int64_t now);

#endif
