/* Answers admins: health, /metrics, the JSON API and the dashboard's files. This layer does no I/O;
 * server/runtime/admin_server gives it a thread and sockets. One thread at a time may use it. */
#ifndef SERVER_ADMIN_ADMIN_H
#define SERVER_ADMIN_ADMIN_H

#include "server/admin/repeats.h"
#include "server/job/aggregator.h"

struct rdma_port;

enum readiness { RECOVERING, READY, DRAINING };

enum { PORT_STATE_BYTES = 16 };

/* What was last seen of the first `count` ports in the aggregator's counters, in their order. */
struct port_states {
    int64_t stale_at;
    size_t count;
    char names[MAX_COUNTED_PORTS][PORT_STATE_BYTES]; /* such as "active"; "" if the port is gone */
};

struct admin {
    struct aggregator *aggregator; /* not touched while it is recovering */
    _Atomic enum readiness readiness;
    int64_t started_at;
    uint64_t memory_budget;
    /* Optional: fills in the gauges that only the operating system knows. */
    void (*measure)(struct admin *admin, struct stats *stats);
    /* Optional: lists the host's RDMA ports, as ports_list does. */
    size_t (*list_ports)(struct admin *admin, struct rdma_port *ports);
    struct port_states port_states;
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
