/* What the aggregator remembers of one worker, across its connections: its place in the stream and
 * its handles. It ends with a goodbye, or when its lease does.
 *
 * It needs the job's lock. While it has a connection, only that connection's thread changes which
 * handles there are, or uses `heard_at`, `stored` and `push`, and so may do those without the lock.
 */
#ifndef SERVER_JOB_SESSION_H
#define SERVER_JOB_SESSION_H

#include "server/dataset/rows.h"
#include "server/job/dataset_index.h"

struct session {
    struct hash_link in_table;
    struct session *prev, *next;                 /* among the job's detached sessions */
    struct session *prev_of_rank, *next_of_rank; /* in its rank's slot */
    struct job *job;
    struct launch *launch; /* NULL for a reader */
    struct nonce identity;
    struct nonce process; /* its own, or that of the ancestor that had its rank */
    uint64_t birth;       /* of its own process, as hello.ancestry gives it */
    bool is_child;        /* `process` is an ancestor's */
    bool is_started_once; /* by a launcher, and not by a script or a pool */
    bool read_only;       /* by its token, so it keeps neither its job nor a dataset from removal */
    uint32_t rank;
    struct worker_info *worker;
    struct journal_file log;

    struct waker *waker;          /* its connection's; NULL while it has none */
    _Atomic bool must_disconnect; /* the worker is back on another connection */
    bool left_unfinished;         /* a dataset that it had open */
    int64_t heard_at;

    struct hash_table handles; /* by number */
    uint64_t stored;           /* the position in its stream before which all is dealt with */
    struct inbound_push push;
};

/* Adds to the job a session for the worker that `record` describes, with no connection and no
 * launch yet. Returns NULL if there is no memory. */
struct session *session_new(struct job *job, const struct session_record *record);

/* Adds a session, which must have no connection yet, to the launch's list of sessions for its
 * rank. */
void session_join_launch(struct session *session, struct launch *launch);

/* Whether the rank has a session whose loss would be the rank's: that of the rank's own process, or
 * of a child with a dataset open. Other children often end with no goodbye. */
bool rank_has_essential_session(const struct rank_slot *slot);

/* The job's session of that identity, or NULL. */
struct session *job_find_session(const struct job *job, const struct nonce *identity);

/* Records whether the session's token is read-only. */
void session_set_read_only(struct session *session, bool read_only);

/* Whether the job has a session whose token is not read-only. */
static inline bool job_is_in_use(const struct job *job)
{
    return job->sessions.count > job->read_only_sessions;
}

/* The job's newest session, or NULL. A walk with session_next begins here. */
static inline struct session *job_newest_session(const struct job *job)
{
    return hash_table_newest(&job->sessions);
}

/* The next older session of the same job, or NULL. */
static inline struct session *session_next(const struct session *session)
{
    return hash_link_older(&session->in_table);
}

/* Marks the session as connected, through the connection that `waker` wakes, and renews its
 * lease. */
void session_attach(struct session *session, struct waker *waker, int64_t now);
/* Marks the session as having lost its connection. It stays for the rest of its lease. */
void session_detach(struct session *session, int64_t now);

/* Logs "rank N (pid P on HOST) " and then `what` about the session's worker, with `event` as the
 * event's name in a JSON log. Does nothing for a client that has no rank. */
void session_log(const struct session *session, enum log_level level, const char *event,
                 const char *what);

/* Ends and frees the session after its worker's goodbye. The datasets that it had open become
 * incomplete. */
void session_leave(struct session *session, int64_t now);
/* Ends and frees the session at the end of its lease. The datasets that it had open become
 * incomplete. */
void session_expire(struct session *session, int64_t now);
/* Ends and frees the session for `reason`, which follows the worker's name in messages. The
 * datasets that it had open become incomplete. */
void session_expel(struct session *session, const char *reason, int64_t now);

/* Frees the session without logging or journalling that. Its journal file stays. */
void session_free(struct session *session);

/* Fails with what a worker is told once its lease has ended. */
int fail_lease_ended(const struct aggregator *aggregator, struct muster_error *error);

#endif
