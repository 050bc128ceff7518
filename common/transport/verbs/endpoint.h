/* One end of a verbs link: an rdma_cm connection with a queue pair, protection domain and
 * completion queue of its own, so that no worker can reach or ruin another's.
 *
 * The worker RDMA-writes into the aggregator's window and then SENDs a control message, the commit.
 * The aggregator SENDs one back, the credit, as it empties the window. No more than MESSAGE_SLOTS
 * commits are ever uncredited, and a credit covers at least one, so a receive is always posted.
 *
 * A GPU probe is a write to a page beside the window, and an empty commit that names its seed. It
 * is credited at once, and the credit repeats the seed if the page held what it should. */
#ifndef COMMON_TRANSPORT_VERBS_ENDPOINT_H
#define COMMON_TRANSPORT_VERBS_ENDPOINT_H

#include <rdma/rdma_cma.h>

#include "common/transport/transport.h"

enum { MESSAGE_SLOTS = 32, WRITES_PER_COMMIT = 15 };

/* A commit, from the worker, or a credit, from the aggregator. */
struct control_message {
    uint64_t position; /* the stream is written, or consumed, up to here */
    uint64_t commits;  /* how many commits that makes on this link */
    uint64_t seed;     /* of a GPU probe, or 0 */
};

/* Where the worker may RDMA-write. It travels as the private data of the aggregator's accept. */
struct window_grant {
    uint64_t address;
    uint64_t size;
    uint32_t key;
    uint32_t probe_key;
    uint64_t probe_address;
};

struct endpoint;

/* What differs between the worker's end of a link and the aggregator's. */
struct endpoint_role {
    /* An rdma_cm event has come. */
    int (*on_event)(struct endpoint *endpoint, const struct rdma_cm_event *event,
                    struct muster_error *error);
    /* A control message has come from the peer. */
    int (*on_message)(struct endpoint *endpoint, const struct control_message *message,
                      struct muster_error *error);
    /* The oldest control message in flight, and the writes before it, have completed. */
    int (*on_sent)(struct endpoint *endpoint, const struct control_message *message,
                   struct muster_error *error);
};

struct endpoint {
    struct link link; /* its descriptor is an epoll set of the two channels */
    const struct endpoint_role *role;
    struct nonce ticket;
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener; /* on the aggregator, until the worker connects */
    struct rdma_cm_id *id;
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    struct control_message *messages; /* MESSAGE_SLOTS to receive into, then as many to send from */
    struct ibv_mr *messages_region;
    struct ibv_mr *data_region; /* the ring or the window */
    uint8_t *window;            /* only on the aggregator */
    size_t window_size;
    uint64_t *probe_page; /* only on the aggregator */
    struct ibv_mr *probe_region;
    struct ibv_mr *device_regions[MAX_DEVICE_RINGS];
    uint64_t messages_posted;
    uint64_t messages_completed;
};

/* The verbs endpoint that embeds this link. */
static inline struct endpoint *endpoint_of(struct link *link)
{
    return CONTAINER_OF(link, struct endpoint, link);
}

/* Allocates a zeroed struct of `size` bytes whose first member is an endpoint with the callbacks in
 * `role`, and opens its rdma_cm channel. endpoint_close undoes everything, however far the set-up
 * got. */
int endpoint_new(size_t size, const struct endpoint_role *role, const struct link_params *params,
                 struct endpoint **out, struct muster_error *error);

/* Creates the endpoint's protection domain, completion queue and queue pair, and posts receives for
 * control messages. Call once its rdma_cm id has a device. The send queue has room for
 * `writes_per_message` RDMA writes before each control message. */
int endpoint_make_queues(struct endpoint *endpoint, uint32_t writes_per_message,
                         struct muster_error *error);

/* Registers `size` bytes of `memory` with the NIC, with the ibv `access` flags, as the endpoint's
 * buffer for data. While they cannot be pinned it halves the size, down to `min_size`. */
int endpoint_register(struct endpoint *endpoint, void *memory, size_t size, size_t min_size,
                      int access, struct muster_error *error);

/* On the aggregator: allocates and registers a page into which the worker can RDMA-write a pattern,
 * to test that writes from GPU memory arrive intact. */
int endpoint_make_probe_page(struct endpoint *endpoint, struct muster_error *error);

/* Whether a slot is free for sending another control message. */
static inline bool endpoint_can_post(const struct endpoint *endpoint)
{
    return endpoint->messages_posted - endpoint->messages_completed < MESSAGE_SLOTS;
}

/* Posts `write_count` RDMA writes, which it chains, and then a SEND of the control message. Check
 * endpoint_can_post first. */
int endpoint_post(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                  struct control_message message, struct muster_error *error);

/* The parameters for rdma_connect or rdma_accept, with that private data. */
struct rdma_conn_param endpoint_connection_params(const void *private_data, size_t size);

/* Handles a verbs connection's pending rdma_cm events and work completions, without blocking. Fails
 * if the connection has broken. */
int endpoint_progress(struct link *link, struct muster_error *error);

/* In a forked child: closes the descriptors of an inherited verbs connection, and touches nothing
 * else. */
void endpoint_forget(struct link *link);

/* Disconnects a verbs connection, destroys every verbs object that it has, and frees it. */
void endpoint_close(struct link *link);

/* Makes the worker's end of a verbs link, and starts to connect it. */
int verbs_sender_dial(const struct link_params *params, struct link **out,
                      struct muster_error *error);

/* RDMA-writes as much of the segments as the aggregator's receive buffer has room for, followed by
 * a SEND that announces the data. Sets `*taken` to that many bytes, perhaps 0. */
int verbs_sender_send(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *error);

/* Registers a ring buffer in GPU memory with the NIC, and starts a test RDMA write of its last
 * page, which holds the pattern for `seed`. The outcome appears later, in `link->gpu_probe`. */
int verbs_sender_probe_gpu_ring(struct link *link, const struct device_ring *ring, uint64_t seed,
                                struct muster_error *error);

/* Makes the aggregator's end of a verbs connection. It listens on an rdma_cm port of its own, which
 * it records in the link, to be sent to the worker. */
int verbs_receiver_offer(const struct link_params *params, struct link **out,
                         struct muster_error *error);

/* Copies up to `size` bytes that the worker has written out of the receive buffer, and sets
 * `*count` to how many, perhaps 0. Once enough room is free again, it tells the worker. */
int verbs_receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                           struct muster_error *error);

#endif
