/* One end of a verbs link: an rdma_cm connection with a queue pair, protection domain and
 * completion queue of its own, so that no worker can reach or ruin another's.
 *
 * The worker RDMA-writes into the aggregator's window and then SENDs a note, the commit. The
 * aggregator SENDs a note back, the credit, as it empties the window. No more than NOTE_SLOTS
 * commits are ever uncredited, and a credit covers at least one, so a receive is always posted.
 *
 * A trial is a write to a page beside the window, and an empty commit that names its seed. It is
 * credited at once, and the credit repeats the seed if the page held what it should. */
#ifndef COMMON_TRANSPORT_VERBS_ENDPOINT_H
#define COMMON_TRANSPORT_VERBS_ENDPOINT_H

#include <rdma/rdma_cma.h>

#include "common/transport/transport.h"

enum { NOTE_SLOTS = 32, WRITES_PER_COMMIT = 15 };

struct note {
    uint64_t position; /* the stream is written, or consumed, up to here */
    uint64_t commits;  /* how many commits that makes on this link */
    uint64_t seed;     /* of a trial, or 0 */
};

/* The private data of the aggregator's accept. */
struct window_grant {
    uint64_t address;
    uint64_t size;
    uint32_t key;
    uint32_t trial_key;
    uint64_t trial_address;
};

struct endpoint;

/* What differs between the two ends. */
struct endpoint_role {
    int (*on_event)(struct endpoint *endpoint, const struct rdma_cm_event *event,
                    struct muster_error *error);
    int (*on_note)(struct endpoint *endpoint, const struct note *note, struct muster_error *error);
    /* The oldest note in flight, and the writes before it, have completed. */
    int (*on_sent)(struct endpoint *endpoint, const struct note *note, struct muster_error *error);
};

struct endpoint {
    struct link link; /* its descriptor is an epoll set of the two channels */
    const struct endpoint_role *role;
    struct nonce ticket;
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener;
    struct rdma_cm_id *id;
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    struct note *notes; /* NOTE_SLOTS to receive into, then as many to send from */
    struct ibv_mr *notes_region;
    struct ibv_mr *data_region; /* the ring or the window */
    uint8_t *window;            /* mapped by this end */
    size_t window_size;
    uint64_t *trial_page; /* likewise */
    struct ibv_mr *trial_region;
    struct ibv_mr *device_regions[MAX_DEVICE_RINGS];
    uint64_t notes_posted;
    uint64_t notes_completed;
};

static inline struct endpoint *endpoint_of(struct link *link)
{
    return CONTAINER_OF(link, struct endpoint, link);
}

/* Allocates `size` zeroed bytes that begin with an endpoint. endpoint_close undoes everything,
 * however far the set-up got. */
int endpoint_new(size_t size, const struct endpoint_role *role, const struct link_terms *terms,
                 struct endpoint **out, struct muster_error *error);

/* Once `id` has a device: makes the queues and posts the receives. */
int endpoint_make_queues(struct endpoint *endpoint, uint32_t writes_per_note,
                         struct muster_error *error);

/* Registers data_region: `size` bytes, halving down to `min_size` if they cannot be pinned. */
int endpoint_register(struct endpoint *endpoint, void *memory, size_t size, size_t min_size,
                      int access, struct muster_error *error);

/* Maps and registers trial_page, for the peer to write to. */
int endpoint_make_trial_page(struct endpoint *endpoint, struct muster_error *error);

static inline bool endpoint_can_post(const struct endpoint *endpoint)
{
    return endpoint->notes_posted - endpoint->notes_completed < NOTE_SLOTS;
}

/* Posts `write_count` requests, which it chains, and then the note. */
int endpoint_post(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                  struct note note, struct muster_error *error);

struct rdma_conn_param endpoint_parameters(const void *private_data, size_t size);

int endpoint_progress(struct link *link, struct muster_error *error);
void endpoint_forget(struct link *link);
void endpoint_close(struct link *link);

int sender_dial(const struct link_terms *terms, struct link **out, struct muster_error *error);
int sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error);
int sender_try_device(struct link *link, const struct device_ring *ring, uint64_t seed,
                      struct muster_error *error);
int receiver_offer(const struct link_terms *terms, struct link **out, struct muster_error *error);
int receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error);

#endif
