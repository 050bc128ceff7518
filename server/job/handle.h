/* A number that a worker has chosen for a dataset or a result, and what it stands for. Everything
 * here needs the job's lock, except where it says otherwise. */
#ifndef SERVER_JOB_HANDLE_H
#define SERVER_JOB_HANDLE_H

#include "server/job/session.h"

/* These numbers are in the journal. */
enum handle_kind {
    HANDLE_OPENED,   /* a dataset that the rank has joined */
    HANDLE_ATTACHED, /* a dataset that it only reads */
    HANDLE_RESULT,   /* the result of a closed dataset */
    HANDLE_PEEK,     /* the result of an open dataset's rows so far */
    HANDLE_RESUMED,  /* the result of only the rows that a dataset resumed */
};

struct handle {
    uint32_t number;
    enum handle_kind kind;
    struct dataset_entry *entry;
    struct participant *participant; /* for HANDLE_OPENED */
    struct result *result;           /* dropped when the rows are evicted, and built again on use */
    uint64_t rows_digest;            /* of the rows that the result had */

    struct session *session;
    UT_hash_handle hh;
    struct handle *prev, *next; /* among the entry's handles */
};

static inline bool handle_is_result(const struct handle *handle)
{
    return handle->kind >= HANDLE_RESULT;
}

/* The session's next handle, or NULL, for a walk from session->handles. */
static inline struct handle *handle_next(const struct handle *handle)
{
    return handle->hh.next;
}

/* The session's handle of that number, or NULL. The session's connection needs no lock for this. */
struct handle *session_find_handle(const struct session *session, uint32_t number);

/* Adds a handle that stands for nothing yet, under a number that is not in use. Before the unlock,
 * either give it to handle_bind or release it. */
int session_new_handle(struct session *session, uint32_t number, struct handle **out,
                       struct muster_error *error);

/* Makes a new handle stand for the dataset, participant and result of `draft`, with references of
 * its own. The handle is journalled, unless it is a HANDLE_OPENED: for that, call
 * session_record_handle before the join. */
void handle_bind(struct handle *handle, const struct handle *draft);

/* Gives the session a new handle, with the number of `draft` and on the same dataset or result. */
int session_add_handle(struct session *session, const struct handle *draft,
                       struct muster_error *error);

/* Writes a handle to the session's journal file, so that it outlasts a restart. */
void session_record_handle(struct session *session, const struct handle *handle);

/* Writes to the session's journal file that the handle is released, as when its dataset is removed.
 * The handle itself stays. */
void handle_record_release(const struct handle *handle);

/* Frees the handle of that number, if there is one, and journals that. If its rank has the dataset
 * open, the rank is lost. Its arriving push is discarded, and its unpublished metrics fail. */
void session_release_handle(struct session *session, uint32_t number);

/* Frees all of the session's handles, and any arriving push, with no word to the journal. */
void session_drop_handles(struct session *session);

/* Discards the push that is arriving, if there is one. The session's connection needs no lock. */
void session_discard_push(struct session *session);

#endif
