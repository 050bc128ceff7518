/* The worker's side of the protocol: login, heartbeats, requests, links, reconnection and
 * resending. It does I/O only through its network and transports, and reads no clock, so the
 * progress thread and the simulator drive the same code. It takes no locks. */
#ifndef WORKER_CORE_CLIENT_H
#define WORKER_CORE_CLIENT_H

#include "common/token/token.h"
#include "common/wire/channel.h"
#include "worker/core/request.h"
#include "worker/core/uplink.h"

enum client_state {
    CLIENT_DOWN, /* waiting to try again */
    CLIENT_LOGGING_IN,
    CLIENT_LOGGED_IN,
    CLIENT_LEAVING, /* has said goodbye */
    CLIENT_ENDED,   /* for good; `error` says why */
};

struct client {
    /* Set by the owner before client_start, along with the first members of `uplink`. */
    struct network *network;
    const char *address; /* for messages */
    struct token token;  /* for the next login */
    struct hello hello;
    /* The aggregator has refused a push. */
    void (*on_refused)(struct client *client, const struct failure *failure);
    /* Optional: the token has been refused. Returns whether it has put another in `token`. */
    bool (*replace_token)(struct client *client, int64_t now);
    /* Optional: adds the stalls and the GPU's path to a heartbeat's report. */
    void (*fill_report)(struct client *client, struct worker_report *report);
    struct uplink uplink;

    enum client_state state;
    struct muster_error error;        /* why it ended; before that, why it was last disconnected */
    struct muster_error finish_error; /* the first finish, or sync, to report rows as not stored */
    bool was_refused;                 /* it ended at the aggregator's word */
    struct channel channel;
    char job[MAX_JOB_NAME_BYTES + 1];
    struct transport_set_text first_offer; /* the transports on offer at the first login */
    uint32_t route;                        /* picks among the aggregator's addresses */
    bool must_retry;   /* the aggregator has answered there, and asked for another login */
    bool doubts_route; /* it has gone silent, as when its NIC fails, so has only a brief try */
    uint64_t logins;
    int64_t lease_ms;            /* how long either side waits for a silent peer */
    int64_t aggregator_epoch_ms; /* added to a time, this gives the aggregator's date */
    int64_t backoff_ms;
    int64_t state_ends_at;
    int64_t heartbeat_at;
    int64_t give_up_at;  /* unless the aggregator is heard from first */
    int64_t step_due_at; /* what client_step last returned */
    int64_t started_at;

    struct request *requests; /* oldest first */
    uint32_t last_request_id;

    bool aggregator_syncs;   /* it has a journal that it syncs */
    uint32_t last_change_id; /* of the last request that ended a dataset or published a metric */
    uint32_t synced_id;      /* of the last answered request that waited for a sync */
    uint64_t synced_to;      /* the position in the stream up to which such requests have reached */
};

/* Readies the client to connect at its first step, and to keep trying for connect_timeout_ms. */
void client_start(struct client *client, int64_t connect_timeout_ms, int64_t now);

/* Does all the connecting, receiving and sending that can be done now, without blocking, and ends
 * the client if it cannot go on. Returns the time at which to call again if no descriptor becomes
 * ready, or NEVER once the client has ended. */
int64_t client_step(struct client *client, int64_t now);

/* Drops a logged-in client's connection. Its next step logs in to the same session, with `token`,
 * and sends again what was not acknowledged. */
void client_reconnect(struct client *client, int64_t now);

/* How often the client has replaced its control connection or a link that had failed. Call only
 * after a login. */
uint64_t client_reconnects(const struct client *client);

/* Whether the client is logged in and, unless it only reads results, has a data link to push rows
 * over. */
bool client_is_ready(const struct client *client);

/* Whether everything pushed is stored, and every request answered. */
bool client_is_drained(struct client *client);

/* For a drained client that is about to leave: queues a request that is answered once the
 * aggregator has synced all that this worker sent, and whose error goes to `finish_error`. Does
 * nothing if that is known to be synced, the aggregator never syncs, or it is not connected. */
int client_request_sync(struct client *client, struct muster_error *error);

/* Begins to end the client. If it is logged in it says goodbye, and ends in a later step; else it
 * ends at once. */
void client_leave(struct client *client, int64_t now);

/* Ends the client if it has not ended, and frees what it holds. */
void client_free(struct client *client);

/* Gives a request an id and queues it, to be sent again on each new connection until it is
 * answered. If the client has ended, the request is completed at once with the client's error. */
void client_submit(struct client *client, struct request *request);

/* Takes a request that is not done off the queue. The aggregator may still carry it out. */
void client_withdraw(struct client *client, struct request *request);

#endif
