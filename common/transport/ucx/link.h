/* What both ends of a UCX link have: an endpoint, registered memory, and operations in flight. */
#ifndef COMMON_TRANSPORT_UCX_LINK_H
#define COMMON_TRANSPORT_UCX_LINK_H

#include <sys/queue.h>
#include <ucp/api/ucp.h>

#include "common/transport/transport.h"

/* The UCX worker that a link runs on. It is UCX's progress engine, and not a Muster worker. */
struct ucx_worker {
    ucp_context_h context;
    ucp_worker_h handle;
    int fd;              /* readable when it is to be run: UCX's own descriptor, or a timer */
    bool polled;         /* its lanes have no events, so `fd` is the timer */
    int64_t active_at;   /* when it last had something to do, by clock_ns */
    bool signalled;      /* it is running, or will run again without a further signal */
    bool closes_sockets; /* its next progress may close a socket */
};

/* Makes the UCX worker's descriptor readable, so that it is run again. UCX needs that after any
 * operation is started, before the thread may sleep. */
void ucx_worker_signal(struct ucx_worker *worker);

/* Sets the timer of a polled UCX worker, which has just been run and had nothing left to do. */
void ucx_worker_poll_later(struct ucx_worker *worker, bool expects_event);

struct ucx_link;

/* What differs between the worker's end of a link and the aggregator's. */
struct ucx_link_role {
    /* Only on the aggregator: a piece of the stream has arrived. Returning true keeps `data`, which
     * must later go to ucp_am_recv_data_nbx or ucp_am_data_release. */
    bool (*on_piece)(struct ucx_link *ucx, uint64_t number, void *data, size_t size,
                     uint64_t attributes);
    /* Acts on the pieces that have arrived, and the operations that have completed. */
    void (*process_pieces)(struct ucx_link *ucx);
    /* Optional. Gives back to UCX the pieces that on_piece kept, as the link closes. */
    void (*release_pieces)(struct ucx_link *ucx);
};

/* One end of a link. */
struct ucx_link {
    struct link link;
    const struct ucx_link_role *role;
    struct ucx_worker *worker;
    TAILQ_ENTRY(ucx_link) siblings; /* the links on the same UCX worker */
    int wake_fd; /* an eventfd: the link's descriptor, unless the link drives its UCX worker */
    bool woken;  /* wake_fd has been written to, and not yet read */
    struct nonce ticket;
    ucp_ep_h endpoint;
    ucp_mem_h registration; /* of the ring or the window */
    uint8_t *window;        /* only on the aggregator */
    size_t window_size;
    size_t operations; /* that UCX has yet to complete; a closed link is kept until they have */
    bool closed;
    struct muster_error failure; /* the first, which ends the link */
};

/* The ucx_link that embeds this link. */
static inline struct ucx_link *ucx_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct ucx_link, link);
}

/* Allocates a zeroed struct of `size` bytes whose first member is a ucx_link, and initialises that
 * with `role`, the sender's or receiver's callbacks, and a new eventfd. It has no UCX worker
 * yet. */
int ucx_link_new(size_t size, const struct ucx_link_role *role, const struct link_params *params,
                 struct ucx_link **out, struct muster_error *error);

/* Frees a UCX link with its receive buffer, memory registration and eventfd. UCX must have no
 * operation left that uses them. */
void ucx_link_free(struct ucx_link *ucx);

/* Registers `*size` bytes of memory with UCX for this link, with the UCP_MEM_MAP_PROT flags in
 * `access`. While they cannot be pinned it halves `*size`, and it fails below `min_size`. */
int ucx_link_register(struct ucx_link *ucx, void *memory, size_t *size, size_t min_size,
                      unsigned access, struct muster_error *error);

/* Creates the link's endpoint, to the address or the connection request in `peer`. A failure is
 * recorded in the link. */
void ucx_link_connect(struct ucx_link *ucx, ucp_ep_params_t peer);

/* Marks the link as closed, releases the received messages that it still holds, and starts to close
 * its UCX endpoint. Pending operations may still complete. */
void ucx_link_disconnect(struct ucx_link *ucx);

/* Makes the link's descriptor readable, so that the thread that polls it runs the link again. Does
 * nothing if the link is closed. */
void ucx_link_wake(struct ucx_link *ucx);

/* Records an error in the link, unless it has one already, and makes its descriptor readable, so
 * that the thread that polls it sees the error. */
void ucx_link_fail(struct ucx_link *ucx, int code, const char *reason);

/* One UCX send or receive. */
struct operation {
    struct ucx_link *ucx;
    bool done; /* it has completed, and succeeded */
};

/* Initialises `operation` as a pending send or receive on the link's registered memory, and returns
 * the parameters for the UCX call. The caller adds a callback, which must call
 * operation_completed. */
ucp_request_param_t operation_begin(struct operation *operation, struct ucx_link *ucx);

/* Handles `request`, which a non-blocking UCX send or receive has just returned. If it is an
 * immediate outcome, for which no callback will come, it completes `operation`. In either case it
 * signals the UCX worker to run again. */
void operation_started(struct operation *operation, ucs_status_ptr_t request);

/* UCX's completion callback. Marks the operation in `context` as done, or fails its link. It also
 * frees `request`, which may be NULL, lowers the link's count of operations, and wakes the link. */
void operation_completed(void *request, ucs_status_t status, void *context);

#endif
