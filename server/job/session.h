/* What the aggregator remembers of one worker, across its connections: its place in the stream
 * and its handles. It ends with a goodbye, or when its lease does.
 *
 * Every function needs the aggregator's lock. The connection that has the session attached may
 * also use `stored` and `push` without it. */
#ifndef SERVER_JOB_SESSION_H
#define SERVER_JOB_SESSION_H

#include "server/dataset/dataset.h"

/* These numbers are in the journal. */
enum handle_kind {
    HANDLE_OPENED,
    HANDLE_ATTACHED,
    HANDLE_RESULT, /* of a closed dataset */
    HANDLE_PEEK,
    HANDLE_RESUMED
};

/* A number that the worker chose for a dataset or a result. */
struct handle {
    uint32_t number;
    enum handle_kind kind;
    struct dataset *dataset;
    struct participant *participant; /* if it is opened */
    struct result *result; /* may be taken away with the rows; `rows_digest` tells what it was */
    uint64_t rows_digest;
};

/* The push whose frames are arriving. */
struct inbound_push {
    size_t size; /* 0 if there is none */
    uint32_t handle;
    size_t filled;       /* by whole frames */
    struct store *store; /* NULL if it is being discarded */
    struct reservation reservation;
    struct running_checksum checksum;
};

struct session {
    struct session *next;
    struct aggregator *aggregator;
    struct job *job;
    struct launch *launch; /* NULL for a reader */
    struct nonce identity;
    struct nonce process;
    uint32_t rank;
    struct worker_info *worker;
    struct journal_file log;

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
    uint32_t highest_handle; /* that it has had, which spares a new one the search */

    uint64_t stored;
    struct inbound_push push;
};

/* Adds a session that has no connection, and no launch yet. Returns NULL if there is no memory. */
struct session *session_new(struct job *job, const struct session_record *record);

/* Checks a login and attaches its session, new or resumed. Gives NULL if the worker is to try
 * again: the aggregator is stopping, or the session still has a connection, which is told to close.
 */
int session_attach(struct aggregator *aggregator, const struct hello *hello, struct waker *waker,
                   int64_t now, struct session **out, struct muster_error *error);

void session_detach(struct session *session, int64_t now);

/* Each of these frees the session, and makes the datasets that it had open incomplete. */
void session_leave(struct session *session, int64_t now);
void session_expire(struct session *session, int64_t now);
void session_expel(struct session *session, const char *offence, int64_t now);

/* What a worker is told once its lease has ended. */
int session_describe_expiry(const struct aggregator *aggregator, struct muster_error *error);

/* Frees it and tells no one. Its file stays. */
void session_free(struct session *session);

#define BY_LAUNCH "a newer launch of its job"
#define BY_PROCESS "a newer process for its rank"

/* It may go on reading, but not writing. `successor` is one of the above. */
void session_supersede(struct session *session, const char *successor);

/* handles.c */

/* Returns NULL if there is no such handle. A pointer lasts until the handles next change. */
struct handle *session_handle(const struct session *session, uint32_t number);

/* Makes sure that session_add_handle will succeed. */
int session_reserve_handle(struct session *session, struct muster_error *error);

/* Takes references of its own. An opened handle is journalled by its open; others are here. */
void session_add_handle(struct session *session, struct handle handle);

void session_release_handle(struct session *session, uint32_t number);

/* Tells the journal that the handle is no more, as when its dataset is removed. */
void session_record_release(struct session *session, const struct handle *handle);

void session_free_handles(struct session *session);

/* A push counts against its job's quota from its beginning. */
void session_hold_push(struct session *session, struct store *store, struct reservation room);

/* For the stats, once it is stored. */
void session_count_push(struct session *session, const struct handle *handle, uint64_t rows,
                        int64_t now);

/* Ends the push's hold on its room. Any more of it that arrives is discarded. */
void session_let_go_of_push(struct session *session, bool stored);

/* Discards the push that is arriving, if there is one. */
void session_drop_push(struct session *session);

#endif
