/* A request that is answered later, because it waits for a dataset or for another thread.
 * Everything here needs the job's lock, except where it says otherwise. */
#ifndef SERVER_CONNECTION_PENDING_H
#define SERVER_CONNECTION_PENDING_H

#include "server/connection/connection.h"
#include "server/job/handle.h"

enum pending_kind {
    PENDING_WAIT,    /* for a dataset's result; the pool builds it, if it is a partial one */
    PENDING_FLUSH,   /* only for the journal's sync */
    PENDING_EVAL,    /* the pool computes further metrics */
    PENDING_READ,    /* the pool gathers rows */
    PENDING_REMOVAL, /* for the cleanup thread to have removed some datasets' files */
    PENDING_RETRY,   /* any request, to be handled again once its dataset's work has ended */
};

enum pending_state {
    PENDING_WAITING,
    PENDING_RUNNING,
    PENDING_DONE,
    PENDING_SYNCING, /* its answer is made, and goes once the journal has synced what it tells of */
};

struct pending_request {
    enum pending_kind kind;
    enum pending_state state;
    uint32_t request;
    /* What it works on, with the number of the handle that it is to make, or 0. */
    struct handle handle;
    struct result_summary *summary; /* for a wait, which may have no result to take it from */
    struct muster_error error;
    struct metric_list metrics; /* for PENDING_EVAL */
    struct buffer input;        /* the indices of a read's fields, or the body of a retry */
    struct buffer
        output; /* the end of the reply: promised or further metrics, rows, or a removal */
    union {
        struct {
            struct wait_request wait;
            int64_t deadline;
            uint64_t needed_claim; /* the first whose file has the rows that a claim asks for */
        };
        int64_t first_row;
        uint32_t retry_type;
    };

    /* pending_add sets these. */
    struct pending_request *next;
    struct job *job;
    struct connection *connection; /* NULL once it is cancelled while running; its task frees it */
    struct dataset_waiter waiter;  /* listed while it is PENDING_WAITING */
    uint64_t failures_before;      /* its dataset's `failure_count` when it came */
    struct task task;
    struct sync_waiter sync; /* for PENDING_SYNCING */
};

/* Adds a copy of `draft` to the connection's requests that will be answered later, and starts its
 * wait for its dataset or its background task, as the draft's state says. It takes over the draft's
 * buffers, and takes references of its own on the draft's dataset and result. Fails, and frees the
 * buffers, if there is no memory or the connection has too many requests. */
int pending_add(struct connection *connection, struct pending_request *draft,
                struct muster_error *error);

/* Ends the request's wait for its dataset, and moves it to state `next`. PENDING_RUNNING hands it
 * to another thread. */
void pending_stop_waiting(struct pending_request *pending, enum pending_state next);

/* If a request that is done is a flush or a wait that has succeeded, and there is a journal to
 * sync, asks for that sync and moves the request to PENDING_SYNCING. The sync's end wakes the
 * connection. */
void pending_begin_sync(struct pending_request *pending);

/* Fails, and copies the error into the request, if loading or assembling the request's dataset has
 * failed since the request came. */
int pending_check_dataset_failure(struct pending_request *pending);

/* Drops, unanswered, the connection's pending request whose answer would create the handle numbered
 * `handle`, if there is one. */
void pending_cancel(struct connection *connection, uint32_t handle);
/* Drops all of the connection's pending requests, unanswered. */
void pending_cancel_all(struct connection *connection);

/* Frees a pending request that is in no list, and drops its references. Needs no lock. */
void pending_free(struct pending_request *pending);

#endif
