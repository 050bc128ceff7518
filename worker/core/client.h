/* The worker's side of the protocol: login, heartbeats, requests, links, reconnection and
 * resending. It does no I/O but through its network and transports, and knows no time but what it
 * is told, so the progress thread and the simulator drive the same code. It takes no locks. */
#ifndef WORKER_CORE_CLIENT_H
#define WORKER_CORE_CLIENT_H

#include "common/wire/channel.h"
#include "worker/core/request.h"
#include "worker/core/uplink.h"

enum client_state {
    CLIENT_DOWN, /* waiting to try again */
    CLIENT_LOGGING_IN,
    CLIENT_LOGGED_IN,
    CLIENT_LEAVING,
    CLIENT_ENDED, /* for good; `error` says why */
};

struct client {
    /* Set by the owner before client_start, along with the first members of `uplink`. */
    struct network *network;
    const char *address; /* for messages */
    struct hello hello;
    int64_t process_started_at;
    void (*on_refused)(struct client *client, const struct failure *failure);
    /* Optional: adds the stalls and the GPU's path. */
    void (*complete_report)(struct client *client, struct worker_report *report);
    struct uplink uplink;

    enum client_state state;
    struct muster_error error;        /* why it ended; before that, why it was last disconnected */
    struct muster_error finish_error; /* the first finish that reported rows as not stored */
    struct channel channel;
    char job[MAX_JOB_NAME_BYTES + 1];
    uint32_t route;
    uint64_t logins;
    int64_t lease_ms;
    int64_t backoff_ms;
    int64_t state_ends_at;
    int64_t heartbeat_at;
    int64_t give_up_at;
    int64_t step_due_at;
    int64_t started_at;

    struct request *requests; /* oldest first */
    uint32_t last_request_id;
};

void client_start(struct client *client, int64_t connect_timeout_ms, int64_t now);

/* Does all that can be done now. Returns when to call again if no descriptor becomes ready. */
int64_t client_step(struct client *client, int64_t now);

/* For poll(2): what to wait for on the control socket. */
short client_events(const struct client *client);

/* How often it has replaced its connection or its link. */
uint64_t client_reconnects(const struct client *client);

/* Logged in, with a link unless it is a reader. */
bool client_is_ready(const struct client *client);

/* Everything pushed is stored, and every request answered. */
bool client_is_drained(struct client *client);

/* Says goodbye, if it is connected. It ends a moment later. */
void client_leave(struct client *client, int64_t now);

/* Ends the client if it has not ended, and frees what it holds. */
void client_free(struct client *client);

/* Queues a request, to be sent again on each new connection until it is answered. */
void client_submit(struct client *client, struct request *request);

/* Takes back a request that is not done. The aggregator may still carry it out. */
void client_withdraw(struct client *client, struct request *request);

#endif
