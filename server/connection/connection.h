/* The aggregator's side of the protocol, for one control connection and its link.
 * One thread owns it. It does no I/O but through its stream and the aggregator's transports. */
#ifndef SERVER_CONNECTION_CONNECTION_H
#define SERVER_CONNECTION_CONNECTION_H

#include "common/transport/transport.h"
#include "common/wire/channel.h"
#include "server/base/audit.h"
#include "server/connection/link_ticket.h"
#include "server/job/access.h"
#include "server/job/session.h"
#include "server/journal/sync.h"

enum connection_state {
    CONNECTION_NEW, /* has not logged in */
    CONNECTION_ACTIVE,
    CONNECTION_CLOSING, /* has been told why, and is given a moment to read it */
    CONNECTION_CLOSED,
};

/* With --fsync always, messages are held back until what they tell of has been synced. Of the bytes
 * that are queued, first come those that may go, then those that await a sync, then the rest. */
struct outbox_hold {
    bool applies;
    size_t cleared_bytes;
    size_t waiting_bytes;
    struct sync_waiter waiter;
};

struct connection {
    struct aggregator *aggregator;
    struct waker *waker;
    /* The owner may set this, to stop watching the descriptors before any is closed. */
    void (*unwatch)(struct connection *connection);
    char peer[PEER_TEXT_BYTES]; /* the owner may set this too, for audit lines */
    enum connection_state state;
    int64_t deadline; /* unless it is active */
    struct channel channel;
    struct outbox_hold hold;
    struct token_claims claims; /* of the peer's token, once that is verified */
    struct token_check token_check;
    struct session *session; /* while it is active, with a reference to its job */
    struct pending_request *pending_requests;

    struct link *link;
    uint32_t link_attempt;
    bool link_offered;
    bool link_confirmed;
    bool may_report_failover; /* a link has come up since the worker last did */
    struct nonce offered_ticket;
    struct link_ticket ticket;
    struct port_counters *port_counters; /* while the link is up on an RDMA port; else NULL */
    struct port_counters *failed_port;   /* of a link whose failure is not yet counted, or NULL */
    struct frame_header frame;
    size_t frame_received; /* counting the header */
};

/* Sets up a control connection that has yet to log in. It takes over the stream. Other threads will
 * use `waker` to tell the caller that the connection has work to do. */
void connection_init(struct connection *connection, struct aggregator *aggregator,
                     struct stream *stream, struct waker *waker, int64_t now);

/* Reads the connection's messages and rows, and sends its answers, a bounded amount at a time.
 * Returns the time at which to call again; call sooner if the connection is woken or one of its
 * descriptors becomes ready. This may close the connection, which can then be freed. */
int64_t connection_step(struct connection *connection, int64_t now);

/* For poll(2): what to wait for on the control socket. */
short connection_events(const struct connection *connection);

/* Closes the connection and its data link, and cancels its pending requests. Its session, if it has
 * one, stays for the rest of its lease. */
void connection_close(struct connection *connection, int64_t now);

/* Logs and counts that a connection is turned away before its login. */
void connection_count_refusal(const struct connection *connection, const char *reason, int64_t now);

/* Who is at the other end, for audit lines. */
static inline struct audit_client connection_client(const struct connection *connection)
{
    const struct token *token = connection->channel.stream->token;
    return (struct audit_client){connection->peer, token ? &token->claims : NULL};
}

/* Has the event loop stop watching the connection's descriptors. Call before closing or handing
 * over any of the connection's descriptors. */
static inline void connection_unwatch(struct connection *connection)
{
    if (connection->unwatch)
        connection->unwatch(connection);
}

#endif
