/* A UCX worker, and the links that share it.
 *
 * On a NIC a UCX worker costs megabytes of pinned receive buffers, so an ingest thread has one for
 * all of its links. The first link in the list drives it: that link's descriptor is the worker's,
 * and its `progress` runs everyone's callbacks. Each other link has an eventfd, which those ring.
 *
 * The stream goes as numbered pieces, each an active message. A large piece goes by rendezvous, and
 * waits at its sender until the window has room. So does every CHECKPOINT_EVERY'th small one. The
 * aggregator takes pieces in order, so a rendezvous that completes is the credit for all before it,
 * and it never holds more than PIECE_SLOTS for a link. */
#ifndef COMMON_TRANSPORT_UCX_SHARED_WORKER_H
#define COMMON_TRANSPORT_UCX_SHARED_WORKER_H

#include <sys/queue.h>
#include <ucp/api/ucp.h>

#include "common/transport/transport.h"
#include "common/transport/ucx/setup.h"

enum {
    PIECE_SLOTS = 16,
    CHECKPOINT_EVERY = PIECE_SLOTS / 2,
    MAX_EAGER_BYTES = 4096,
    ACTIVE_MESSAGE_ID = 0
};

/* Piece 0 is the greeting: one byte, and no part of the stream. */
struct piece_header {
    struct nonce ticket;
    uint64_t number;
};

struct ucx_offer {
    uint32_t window_size;
    uint16_t port;
    uint8_t fabric;
    uint8_t large_segments;
};

struct hub;
struct spoke;

/* What differs between the two ends. */
struct spoke_role {
    /* The aggregator's links share hubs, and take pieces. Returning true keeps `data`, which is
     * then for ucp_am_recv_data_nbx or ucp_am_data_release. */
    bool (*on_piece)(struct spoke *spoke, uint64_t number, void *data, size_t size,
                     uint64_t attributes);
    /* Does what the callbacks have made possible. */
    void (*advance)(struct spoke *spoke);
    /* Optional. The link is closing. */
    void (*let_go)(struct spoke *spoke);
};

/* One end of a link. */
struct spoke {
    struct link link;
    const struct spoke_role *role;
    struct hub *hub;
    TAILQ_ENTRY(spoke) siblings;
    int doorbell;
    bool rung;
    struct nonce ticket;
    ucp_ep_h endpoint;
    ucp_mem_h registration; /* of the ring or the window */
    uint8_t *window;        /* mapped by this end */
    size_t window_size;
    size_t operations; /* that UCX has yet to complete; a closed spoke is kept until they have */
    bool closed;
    struct muster_error failure; /* the first, which ends the link */
};

/* A send or a receive. */
struct operation {
    struct spoke *spoke;
    bool done;
};

extern const struct transport muster_transport;

static inline struct spoke *spoke_of(struct link *link)
{
    return CONTAINER_OF(link, struct spoke, link);
}

/* hub.c */

/* An aggregator's spoke joins this thread's hub for the address that `control` came to, which is
 * made if need be. A worker's gets a hub of its own. */
int hub_join(struct spoke *spoke, int control, const struct ucx_devices *devices,
             struct muster_error *error);

/* Takes over a spoke that is closing, and frees it once UCX has done with it. With the last one,
 * the hub and its ports go too. */
void hub_leave(struct spoke *spoke);

ucp_context_h hub_context(const struct hub *hub);
ucp_worker_h hub_worker(const struct hub *hub);
uint16_t hub_port(const struct hub *hub);

/* For the link that drives the hub: runs callbacks, and arms the descriptor. Else does nothing. */
void hub_drive(struct spoke *spoke);

/* Has the hub driven again. UCX needs that after anything is started, before it may sleep. */
void hub_stir(struct hub *hub);

/* Has the link's `progress` called. */
void hub_wake(struct spoke *spoke);

int hub_probe(struct muster_error *error);
void hub_forget(struct link *link);

/* context.c */

/* Whether the user has left the size of TCP's segments to us. */
bool context_may_enlarge_segments(void);

int context_open(const struct ucx_devices *devices, ucp_context_h *out, struct muster_error *error);

#define FAIL_UCX(error, status, what)                                                              \
    FAIL(error, MUSTER_E_UNSUPPORTED, "%s: %s; UCX_LOG_LEVEL=diag may say more", what,             \
         ucs_status_string(status))

/* spoke.c */

/* Allocates `size` zeroed bytes that begin with a spoke. spoke_close undoes everything, however far
 * the set-up got. */
int spoke_new(size_t size, const struct spoke_role *role, const struct link_terms *terms,
              const struct ucx_devices *devices, struct spoke **out, struct muster_error *error);

/* Registers `*size` bytes, halving down to `min_size` if they cannot be pinned. */
int spoke_register(struct spoke *spoke, void *memory, size_t *size, size_t min_size,
                   unsigned access, struct muster_error *error);

/* These record a failure in the spoke, for the next `progress` to report. */
void spoke_fail(struct spoke *spoke, int code, const char *reason);
void spoke_connect(struct spoke *spoke, ucp_ep_params_t whom);

/* Parameters for an operation on the registered memory. Pass what the call returns to
 * operation_started. Its callback has to call operation_completed, with the same context. */
ucp_request_param_t operation_begin(struct operation *operation, struct spoke *spoke);
void operation_started(struct operation *operation, ucs_status_ptr_t request);
void operation_completed(void *request, ucs_status_t status, void *context);

int spoke_progress(struct link *link, struct muster_error *error);
void spoke_close(struct link *link);
void spoke_free(struct spoke *spoke);

/* sender.c and receiver.c */

int sender_dial(const struct link_terms *terms, struct link **out, struct muster_error *error);
int sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error);
int receiver_offer(const struct link_terms *terms, struct link **out, struct muster_error *error);
int receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error);

#endif
