/* What the aggregator remembers of one worker, across its connections: its place in the stream
 * and its handles. It ends with a goodbye, or when its lease does.
 *
 * Every function needs the aggregator's lock. The connection that has the session attached may
 * also read its handles, and use `stored` and `push`, without it. */
#ifndef SERVER_CORE_SESSION_H
#define SERVER_CORE_SESSION_H

#include "server/core/dataset.h"

/* A number that the worker chose for a dataset or a result. */
struct handle {
    uint32_t number;
    struct dataset *dataset;
    struct shard *shard; /* NULL unless the worker is one of the dataset's ranks */
    struct result *result;
    bool leads;
};

/* The push whose frames are arriving. */
struct inbound_push {
    struct shard *shard; /* NULL if there is none */
    uint32_t handle;
    uint8_t *bytes; /* NULL if it is being discarded */
    size_t size;
    size_t filled; /* by whole frames */
};

struct session {
    struct session *next;
    struct aggregator *aggregator;
    struct job *job;
    struct launch *launch; /* NULL for a reader */
    struct nonce identity;
    struct nonce process;
    uint32_t rank;
    uint32_t pid;
    char host[64];

    struct waker *waker;  /* its connection's; NULL while it has none */
    _Atomic bool evicted; /* the worker is back on another connection, so this one must close */
    bool waiting;         /* its connection wants to hear when a dataset changes */
    bool gave_up;         /* it has left a dataset unfinished */
    const char *superseded_by;
    int64_t heard_at; /* kept by the connection while there is one */
    int64_t detached_at;

    struct handle *handles;
    size_t handle_count;
    size_t handle_capacity;

    uint64_t stored;
    struct inbound_push push;
};

/* Checks a login and attaches its session, new or resumed. Gives NULL if the session still has a
 * connection, which is then told to close. */
int session_attach(struct aggregator *aggregator, const struct hello *hello, struct waker *waker,
                   int64_t now, struct session **out, struct muster_error *error);

void session_detach(struct session *session, int64_t now);

/* Each of these frees the session, and makes the datasets that it had open incomplete. */
void session_leave(struct session *session, int64_t now);
void session_expire(struct session *session, int64_t now);
void session_expel(struct session *session, const char *offence, int64_t now);

/* What a worker is told once its lease has ended. */
int session_describe_expiry(const struct aggregator *aggregator, struct muster_error *error);

/* Frees it and tells no one. */
void session_free(struct session *session);

/* It may go on reading, but not writing. `successor` must be a constant. */
void session_supersede(struct session *session, const char *successor);

/* Returns NULL if there is no such handle. A pointer lasts until the handles next change. */
struct handle *session_handle(const struct session *session, uint32_t number);

/* Makes sure that session_add_handle will succeed. */
int session_reserve_handle(struct session *session, struct muster_error *error);

/* Takes over the handle's references. */
struct handle *session_add_handle(struct session *session, struct handle handle);

void session_release_handle(struct session *session, uint32_t number);

/* Discards the push that is arriving, if there is one. Needs no lock. */
void session_drop_push(struct session *session);

#endif
