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
    bool was_read;                   /* so the audit line of its export has been logged */

    struct session *session;
    struct hash_link in_table;
    struct handle *prev, *next; /* among the entry's handles */
};

static inline bool handle_is_result(const struct handle *handle)
{
    return handle->kind >= HANDLE_RESULT;
}

/* The session's oldest handle, or NULL. */
static inline struct handle *handle_first(const struct session *session)
{
    return hash_table_oldest(&session->handles);
}

/* The session's next handle, or NULL, for a walk from handle_first. */
static inline struct handle *handle_next(const struct handle *handle)
{
    return hash_link_newer(&handle->in_table);
}

/* The session's handle of that number, or NULL. The thread of the session's connection may call it
 * without the job's lock. */
struct handle *session_find_handle(const struct session *session, uint32_t number);

/* Adds an empty handle (a worker's number for a dataset or result) to the session, and sets `out`
 * to it. `number` must not be in use. Before the job is unlocked, either fill it in with
 * handle_bind or release it. Fails if the session has too many handles. */
int session_new_handle(struct session *session, uint32_t number, struct handle **out,
                       struct muster_error *error);

/* Makes an empty handle refer to the same dataset, rank's part in it and result as `draft`, with
 * references of its own. Also journals the handle, unless it is for a dataset that the rank has
 * opened: the caller journals such a one earlier. */
void handle_bind(struct handle *handle, const struct handle *draft);

/* Gives the session a new handle, with the number of `draft` and on the same dataset or result. */
int session_add_handle(struct session *session, const struct handle *draft,
                       struct muster_error *error);

/* Writes a handle to the session's journal file, so that it outlasts a restart. */
void session_record_handle(struct session *session, const struct handle *handle);

/* Writes to the session's journal file that the handle is released, as when its dataset is removed.
 * The handle itself stays. */
void handle_record_release(const struct handle *handle);

/* Readies a dataset for a rank that will change it: has its rows in memory, and gives their result
 * back to the handles that lost it when the rows left memory, since it could not be assembled
 * afterwards. Returns RETRY_AFTER_TASK while that goes on in the background. */
int entry_load_held_results(struct dataset_entry *entry, struct muster_error *error);

/* Frees the handle of that number, if there is one, and journals that. If its rank has the dataset
 * open, the rank is lost. Its arriving push is discarded, and its unpublished metrics fail. */
void session_release_handle(struct session *session, uint32_t number);

/* Frees all of the session's handles, and any push that is arriving, without journalling that. */
void session_drop_handles(struct session *session);

/* Discards the batch of rows that the session's worker is in the middle of sending, if there is
 * one. The thread of the session's connection may call it without the job's lock. */
void session_discard_push(struct session *session);

#endif
