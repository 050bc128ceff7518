/* One end of a verbs link: a reliable connection, and the messages on it. pairing.h and cm.h are
 * the two ways to connect it.
 *
 * Each end's first message is a greeting with the ticket. The worker's proves the path, and only
 * then does the aggregator pin its window, which its own greeting grants. The worker pins its ring,
 * and its first commit, an empty one, establishes the link.
 *
 * The worker RDMA-writes into the aggregator's window and then SENDs a control message, the commit.
 * The aggregator SENDs one back, the credit, as it empties the window. No more than MESSAGE_SLOTS
 * commits are ever uncredited, and a credit covers at least one, so a receive is always posted.
 *
 * A GPU probe is a write to a page beside the window, and an empty commit that names its seed. It
 * is credited at once, and the credit repeats the seed if the page held what it should. */
#ifndef COMMON_TRANSPORT_VERBS_ENDPOINT_H
#define COMMON_TRANSPORT_VERBS_ENDPOINT_H

#include "common/transport/verbs/address.h"
#include "common/transport/verbs/queues.h"

enum { MESSAGE_SLOTS = 32, WRITES_PER_COMMIT = 15 };

/* A commit, from the worker, or a credit, from the aggregator. */
struct control_message {
    uint64_t position; /* the stream is written, or consumed, up to here */
    uint64_t commits;  /* how many commits that makes on this link */
    uint64_t seed;     /* of a GPU probe, or 0 */
};

/* Where the worker may RDMA-write. */
struct window_grant {
    uint64_t address;
    uint64_t size;
    uint32_t key;
    uint32_t probe_key;
    uint64_t probe_address;
};

struct greeting {
    struct window_grant window; /* zeros from the worker */
    struct nonce ticket;
    struct port_identity port;
    uint32_t reserved;
};

_Static_assert(sizeof(struct greeting) == 136, "wire layout changed");

/* All that is sent or received. The NIC's writes to it are strictly ordered, so that a message
 * never overtakes the data that it announces. */
struct message_buffers {
    struct control_message received[MESSAGE_SLOTS], sent[MESSAGE_SLOTS];
    struct greeting greeting_received, greeting_sent;
};

struct endpoint;

/* What differs between the worker's end of a link and the aggregator's. */
struct endpoint_role {
    uint32_t writes_per_message; /* at most, before each control message */
    /* The queue pair is ready to send. */
    int (*on_connected)(struct endpoint *endpoint, struct muster_error *error);
    /* The peer's greeting has come, with the right ticket. */
    int (*on_greeting)(struct endpoint *endpoint, const struct window_grant *window,
                       struct muster_error *error);
    /* A control message has come from the peer. */
    int (*on_message)(struct endpoint *endpoint, const struct control_message *message,
                      struct muster_error *error);
    /* The oldest control message in flight, and the writes before it, have completed. */
    int (*on_sent)(struct endpoint *endpoint, const struct control_message *message,
                   struct muster_error *error);
};

struct endpoint {
    struct link link; /* its descriptor is an epoll set of all that the endpoint waits for */
    const struct endpoint_role *role;
    struct nonce ticket;
    struct local_end own;      /* with rdma_cm, only its port */
    struct cm *cm;             /* only with rdma_cm */
    int wake;                  /* an eventfd; -1 with rdma_cm */
    bool is_connecting;        /* queues_start_connecting has yet to end */
    struct queues *queues;     /* NULL until the device is known */
    struct device_watch watch; /* from then on */
    struct message_buffers *messages;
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

/* Allocates a zeroed struct of `size` bytes whose first member is an endpoint with that role. */
int endpoint_new(size_t size, const struct endpoint_role *role, struct endpoint **out,
                 struct muster_error *error);

/* Makes a descriptor non-blocking, and adds it to the link's epoll set. */
int endpoint_watch_descriptor(struct endpoint *endpoint, int fd, struct muster_error *error);

/* Makes the endpoint's queues on the device, but for the queue pair, which the caller creates with
 * `attributes`, and gives to endpoint_take_queue_pair. */
int endpoint_make_queues(struct endpoint *endpoint, struct ibv_context *device,
                         struct ibv_qp_init_attr *attributes, struct muster_error *error);

/* Takes over the queue pair, and starts to watch for events that break it. The endpoint's own port
 * must be filled in. If `pair` is NULL it reports errno. */
int endpoint_take_queue_pair(struct endpoint *endpoint, struct ibv_qp *pair,
                             struct muster_error *error);

/* Posts the receives for the peer's messages. Call once the queue pair has reached INIT. */
int endpoint_post_receives(struct endpoint *endpoint, struct muster_error *error);

/* Registers memory for data with the NIC, with the ibv `access` flags and relaxed ordering. Returns
 * NULL, and sets errno, if it cannot. */
struct ibv_mr *endpoint_register(struct endpoint *endpoint, void *memory, size_t size,
                                 unsigned access);

/* Registers `size` bytes of `memory` as the endpoint's data region. While they cannot be pinned it
 * halves the size, down to `min_size`. */
int endpoint_register_data(struct endpoint *endpoint, void *memory, size_t size, size_t min_size,
                           unsigned access, struct muster_error *error);

/* SENDs this end's greeting. */
int endpoint_greet(struct endpoint *endpoint, struct window_grant window,
                   struct muster_error *error);

/* Whether a slot is free for sending another control message. */
static inline bool endpoint_can_post(const struct endpoint *endpoint)
{
    return endpoint->messages_posted - endpoint->messages_completed < MESSAGE_SLOTS;
}

/* Posts `write_count` RDMA writes, which it chains, and then a SEND of the control message. Check
 * endpoint_can_post first. */
int endpoint_post(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                  struct control_message message, struct muster_error *error);

/* Handles the device's events and the work completions. Fails if the connection has broken. */
int endpoint_progress(struct endpoint *endpoint, struct muster_error *error);

/* In a forked child: closes the endpoint's descriptors, but for that of rdma_cm. */
void endpoint_forget(struct endpoint *endpoint);

/* Destroys the queue pair and all that goes with it, however far the set-up got. The endpoint is
 * then as endpoint_new left it, but for `cm`. */
void endpoint_release_queues(struct endpoint *endpoint);

#endif
