/* What an admin is shown of one worker. Its session, its participants and its rank slot share it,
 * so it can still be seen after the worker has gone. It needs the job's lock, but for its atomics.
 */
#ifndef SERVER_LAUNCH_WORKER_INFO_H
#define SERVER_LAUNCH_WORKER_INFO_H

#include "common/wire/protocol.h"
#include "server/base/nic_counters.h"
#include "server/base/stats.h"
#include "server/base/traffic.h"

enum presence { WORKER_DISCONNECTED, WORKER_CONNECTED, WORKER_LEFT, WORKER_LOST };

enum { HOST_BYTES = 64, PATH_NAME_BYTES = 16, NOTES_BYTES = 256, GID_TEXT_BYTES = 46 };

/* The RDMA port at one end of a link. */
struct port_name {
    char nic[NIC_TEXT_BYTES]; /* "" if there is none */
    int number;
};

/* The part that can be copied under the job's lock. */
struct worker_status {
    uint32_t rank;
    uint32_t pid;
    char host[HOST_BYTES];
    enum presence presence;
    uint64_t failovers;

    /* Of its last link that came up. Its own port and GID are as it claims. */
    char transport[PATH_NAME_BYTES];
    struct port_name port, aggregator_port;
    char gid[GID_TEXT_BYTES];

    /* From its last report. */
    char transport_notes[NOTES_BYTES];
    char gpu_path[PATH_NAME_BYTES];
    char gpu_notes[NOTES_BYTES];
    uint64_t unacknowledged_bytes;
    uint64_t stalls;
    uint64_t stalled_ms;
    uint64_t reconnects;
};

struct worker_info {
    uint32_t references;
    struct worker_status status;
    _Atomic int64_t contact_at; /* its last login, report or push */
    struct traffic_meter traffic;
};

/* Makes the record of a worker that admins are shown, with one reference. Returns NULL if there is
 * no memory. */
struct worker_info *worker_info_new(uint32_t rank, uint32_t pid, const char *host);

/* Points `*holder` at `worker`, with a new reference, and drops the reference that it held, which
 * frees that record if it was the last. Either may be NULL. */
void worker_info_assign(struct worker_info **holder, struct worker_info *worker);

/* Copies a heartbeat's figures, and adds their growth to the aggregator's counters. */
void worker_info_update(struct worker_info *worker, const struct worker_report *report,
                        struct counters *counters, int64_t now);

#endif
