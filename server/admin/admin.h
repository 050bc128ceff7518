/* Answers admins: health, /metrics, the JSON API and the dashboard's files. This layer does no I/O;
 * server/runtime/admin_server gives it a thread and sockets. One thread at a time may use it. */
#ifndef SERVER_ADMIN_ADMIN_H
#define SERVER_ADMIN_ADMIN_H

#include "server/admin/repeats.h"
#include "server/job/aggregator.h"

enum readiness { RECOVERING, READY, DRAINING };

struct admin {
    struct aggregator *aggregator; /* not touched while it is recovering */
    _Atomic enum readiness readiness;
    int64_t started_at;
    uint64_t memory_budget;
    /* Optional: fills in the gauges that only the operating system knows. */
    void (*measure)(struct admin *admin, struct stats *stats);
    int64_t held_ns; /* grows by the time that it holds a job's lock */
    struct repeats repeats;
};

struct reply {
    enum http_status status;
    const char *type;
    struct buffer body; /* the caller frees it, and checks `failed` */
};

/* Answers one HTTP request for a probe, /metrics, the API or a dashboard file. `target` is a path
 * and its parameters, as they came. `token` may be NULL. `peer` is the client's HOST:PORT, for
 * audit lines. */
struct reply admin_answer(struct admin *admin, const char *target, const char *token,
                          const char *peer, int64_t now);

/* The dashboard's files, which the build embeds. The list ends in a NULL path. */
struct asset {
    const char *path;
    const uint8_t *bytes;
    size_t size;
};

extern const struct asset assets[];

#endif
