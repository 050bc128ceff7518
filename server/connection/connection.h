/* The aggregator's side of the protocol, for one control connection and its link.
 * One thread owns it. It does no I/O but through the aggregator's network and transports. */
#ifndef SERVER_CONNECTION_CONNECTION_H
#define SERVER_CONNECTION_CONNECTION_H

#include "common/wire/channel.h"
#include "server/job/session.h"

enum connection_state {
    CONNECTION_NEW, /* has not logged in */
    CONNECTION_ACTIVE,
    CONNECTION_CLOSING, /* has been told why, and is given a moment to read it */
    CONNECTION_CLOSED,
};

struct pending_request;

struct connection {
    struct aggregator *aggregator;
    struct waker *waker;
    /* The owner may set this, to stop watching the descriptors before any is closed. */
    void (*unwatch)(struct connection *connection);
    enum connection_state state;
    int64_t deadline; /* unless it is active */
    int64_t now;      /* of the step that is under way */
    struct channel channel;
    struct session *session; /* while it is active */
    struct pending_request *pending_requests;

    struct link *link;
    uint32_t link_attempt;
    bool link_confirmed;
    struct frame_header frame;
    size_t frame_received; /* counting the header */

    /* Guarded by the aggregator's lock, since the second socket may come to another thread. */
    struct connection *next_awaiting_join;
    struct nonce ticket;
    int joined_socket;
};

/* Takes over the socket. */
void connection_init(struct connection *connection, struct aggregator *aggregator, int socket,
                     struct waker *waker, int64_t now);

/* Does a bounded amount of work. Returns when to call again, unless it is woken or one of its
 * descriptors becomes ready. Once it is closed it holds nothing, and no one will wake it. */
int64_t connection_step(struct connection *connection, int64_t now);

/* For poll(2): what to wait for on the control socket. */
short connection_events(const struct connection *connection);

void connection_close(struct connection *connection, int64_t now);

/* The rest is shared by the files that make up a connection. */

static inline void connection_unwatch(struct connection *connection)
{
    if (connection->unwatch)
        connection->unwatch(connection);
}

void connection_send_failure(struct connection *connection, uint32_t type, uint32_t request,
                             uint32_t handle, const struct muster_error *error);

/* downlink.c */
int downlink_on_request(struct connection *connection, struct message *message,
                        struct muster_error *error);
int downlink_on_join(struct connection *connection, struct message *message,
                     struct muster_error *error);
/* Sets `more` if it stopped with bytes still to take. A failure is the worker's offence. */
int downlink_step(struct connection *connection, bool *more, struct muster_error *error);
void downlink_close(struct connection *connection);

/* ingest.c: takes frames from the link. Sets `broken` if the failure is the link's. */
int ingest_frames(struct connection *connection, bool *more, bool *broken,
                  struct muster_error *error);

/* requests.c: answers a request, or starts an pending. A failure is the worker's offence. */
int request_handle(struct connection *connection, struct message *message, int64_t now,
                   struct muster_error *error);

/* pending_requests.c: the requests that take time. All of these need the aggregator's lock. */
int pending_wait(struct connection *connection, uint32_t request, const struct wait_request *wait,
                 struct dataset *dataset, int64_t now, struct muster_error *error);
/* Answers with the result that `made` holds, under that handle. */
int pending_give(struct connection *connection, uint32_t request, const struct handle *made,
                 struct muster_error *error);
int pending_read(struct connection *connection, uint32_t request, const struct read_request *read,
                 struct result *result, struct muster_error *error);
int pending_eval(struct connection *connection, uint32_t request, const struct eval_request *eval,
                 const struct handle *source, struct muster_error *error);
/* Handles the message again when the dataset is no longer busy. `handle` is the one it would make,
 * or 0. */
int pending_postpone(struct connection *connection, const struct message *message, uint32_t handle,
                     struct dataset *dataset, struct muster_error *error);
/* Drops the pending that would make `handle`, if there is one. */
void pending_cancel(struct connection *connection, uint32_t handle);
void pending_cancel_all(struct connection *connection);

/* Answers the pending_requests that are ready, taking the lock itself. Returns the next deadline.
 */
int64_t pending_step(struct connection *connection, int64_t now);

#endif
