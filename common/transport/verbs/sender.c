#include "common/transport/verbs/sender.h"

#include <errno.h>

#include "common/transport/verbs/cm.h"
#include "common/transport/verbs/pairing.h"

struct sender {
    struct endpoint endpoint;
    struct rdma_settings settings;
    uint8_t *ring;
    size_t ring_size;
    size_t min_ring_size;
    struct window_grant window; /* size 0 until the aggregator has granted it */
    struct control_message committed;
    struct control_message credited;
    const struct device_ring *probed_ring; /* NULL unless a GPU probe is under way */
    uint64_t probe_seed;
    uint64_t probe_commit; /* the probe's commit; 0 until that is posted */
};

/* The state of the worker's end of a connection, which embeds this verbs endpoint. */
static struct sender *sender_of(struct endpoint *endpoint)
{
    return CONTAINER_OF(endpoint, struct sender, endpoint);
}

/* The worker speaks first, since on iWARP the side that has accepted may not. */
static int on_connected(struct endpoint *endpoint, struct muster_error *error)
{
    return endpoint_greet(endpoint, (struct window_grant){0}, error);
}

/* Checks and keeps the window that the aggregator grants, and pins the ring. An empty commit then
 * tells the aggregator that the link is ready. */
static int on_greeting(struct endpoint *endpoint, const struct window_grant *window,
                       struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint);
    if (window->size < MIN_WINDOW_BYTES || window->size > MAX_WINDOW_BYTES ||
        window->size != floor_power_of_two(window->size))
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator granted a malformed window");
    TRY(endpoint_register_data(endpoint, sender->ring, sender->ring_size, sender->min_ring_size, 0,
                               error));
    endpoint->link.ring_size = endpoint->data_region->length;
    sender->window = *window;
    sender->committed.commits++;
    return endpoint_post(endpoint, NULL, 0, sender->committed, error);
}

/* Whether the worker may SEND another notice of written data: a send slot is free, and the
 * aggregator has a receive posted for it. */
static bool can_commit(const struct sender *sender)
{
    return endpoint_can_post(&sender->endpoint) &&
           sender->committed.commits - sender->credited.commits < MESSAGE_SLOTS;
}

/* A work request that RDMA-writes the local bytes in `piece` to the remote `address`, whose rkey is
 * `key`. */
static struct ibv_send_wr rdma_write_request(struct ibv_sge *piece, uint64_t address, uint32_t key)
{
    /* Never inline: the CPU would do the copying, and it cannot read a GPU's memory. */
    return (struct ibv_send_wr){
        .sg_list = piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {address, key}};
}

/* If a test RDMA write from GPU memory is waiting, and flow control allows, posts it with the
 * message that asks the aggregator to check it. */
static int post_pending_gpu_probe(struct sender *sender, struct muster_error *error)
{
    const struct device_ring *ring = sender->probed_ring;
    if (!ring || sender->probe_commit || !can_commit(sender))
        return 0;
    struct ibv_sge piece = {(uintptr_t)device_ring_probe_room(ring), GPU_PROBE_BYTES,
                            sender->endpoint.device_regions[ring->slot]->lkey};
    struct ibv_send_wr write =
        rdma_write_request(&piece, sender->window.probe_address, sender->window.probe_key);
    sender->probe_commit = ++sender->committed.commits;
    struct control_message message = {sender->committed.position, sender->probe_commit,
                                      sender->probe_seed};
    return endpoint_post(&sender->endpoint, &write, 1, message, error);
}

/* Records in the link whether a test RDMA write from GPU memory arrived `intact`. If not, it
 * deregisters that GPU memory. */
static void finish_gpu_probe(struct sender *sender, bool intact)
{
    struct ibv_mr **region = &sender->endpoint.device_regions[sender->probed_ring->slot];
    if (!intact) {
        ibv_dereg_mr(*region);
        *region = NULL;
    }
    sender->endpoint.link.gpu_probe = intact ? GPU_PROBE_INTACT : GPU_PROBE_GARBLED;
    sender->probed_ring = NULL;
    sender->probe_commit = 0;
}

/* Checks and records a flow-control credit, which says how much data the aggregator has consumed.
 * If a test write from GPU memory is under way, it records the outcome that the credit brings, or
 * posts the write if that was waiting for credit. */
static int on_credit(struct endpoint *endpoint, const struct control_message *message,
                     struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint);
    if (message->position < sender->credited.position ||
        message->position > sender->committed.position ||
        message->commits <= sender->credited.commits ||
        message->commits > sender->committed.commits)
        return FAIL(error, MUSTER_E_PROTOCOL, "a credit covers what was never sent");
    sender->credited = *message;
    if (sender->probe_commit && message->commits >= sender->probe_commit)
        finish_gpu_probe(sender, message->seed == sender->probe_seed);
    return post_pending_gpu_probe(sender, error);
}

/* Called when a batch of RDMA writes and the SEND that announces them have completed: marks that
 * part of the worker's ring buffer as no longer read by the NIC, and posts any waiting test write
 * from GPU memory. */
static int on_commit_sent(struct endpoint *endpoint, const struct control_message *message,
                          struct muster_error *error)
{
    endpoint->link.finished = message->position;
    return post_pending_gpu_probe(sender_of(endpoint), error);
}

int verbs_sender_prepare(const struct link_params *params, struct link **out,
                         struct muster_error *error)
{
    static const struct endpoint_role role = {WRITES_PER_COMMIT, on_connected, on_greeting,
                                              on_credit, on_commit_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct sender), &role, &endpoint, error));
    *out = &endpoint->link;
    struct sender *sender = sender_of(endpoint);
    sender->settings = *params->rdma;
    sender->ring = params->ring;
    sender->ring_size = params->ring_size;
    sender->min_ring_size = params->ring_may_shrink ? MIN_RING_BYTES : params->ring_size;
    if (cm_is_wanted(params))
        return cm_open(endpoint, &sender->settings, error);
    endpoint->link.request = &endpoint->own.address;
    endpoint->link.request_size = sizeof endpoint->own.address;
    endpoint->link.path_unproved = true;
    return pairing_open(endpoint, params->port, &sender->settings, error);
}

int verbs_sender_connect(struct link *link, const struct link_params *params,
                         struct muster_error *error)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct sender *sender = sender_of(endpoint);
    endpoint->ticket = params->ticket;
    link->finished = sender->committed.position = sender->credited.position = params->position;
    if (!endpoint->cm && params->offer_size != CM_OFFER_BYTES)
        return pairing_connect(endpoint, params->offer, params->offer_size, error);
    if (!endpoint->cm) { /* the aggregator calls for it */
        endpoint_release_queues(endpoint);
        link->own_port = (struct link_port){0};
        link->path_unproved = false;
        TRY(cm_open(endpoint, &sender->settings, error));
    }
    return cm_connect(endpoint, params, error);
}

#ifndef HAVE_IBV_REG_DMABUF_MR
#define ibv_reg_dmabuf_mr(...) (errno = EOPNOTSUPP, NULL)
#endif

/* Registers a GPU's ring with the NIC, by dma-buf or peer memory, unless this link already has. The
 * region takes the ring's device address, so that requests carry ordinary device pointers. */
static int register_gpu_ring(struct endpoint *endpoint, const struct device_ring *ring,
                             struct muster_error *error)
{
    struct ibv_mr **region = &endpoint->device_regions[ring->slot];
    if (*region)
        return 0;
    const uint8_t *start = device_ring_probe_room(ring);
    size_t size = GPU_PROBE_ROOM_BYTES + ring->size;
    if (ring->dma_buf < 0) {
        /* Without the right to write, some kernels pin zeros in place of what they cannot reach. */
        *region = endpoint_register(endpoint, (void *)start, size, IBV_ACCESS_LOCAL_WRITE);
        if (!*region && errno == EFAULT)
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s cannot register GPU memory; load nvidia-peermem",
                        endpoint->link.own_port.nic);
    } else {
        *region = ibv_reg_dmabuf_mr(endpoint->queues->domain, 0, size, (uintptr_t)start,
                                    ring->dma_buf, IBV_ACCESS_RELAXED_ORDERING);
        if (!*region && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT))
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s does not take dma-bufs, which need Linux 5.12, rdma-core 34 and a "
                        "NIC such as mlx5",
                        endpoint->link.own_port.nic);
    }
    if (!*region)
        return FAIL_ERRNO(error, "%s cannot register %zu KiB of GPU memory (is BAR1 full?)",
                          endpoint->link.own_port.nic, ring->size / KIB);
    return 0;
}

int verbs_sender_probe_gpu_ring(struct link *link, const struct device_ring *ring, uint64_t seed,
                                struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint_of(link));
    TRY(register_gpu_ring(&sender->endpoint, ring, error));
    link->gpu_probe = GPU_PROBE_PENDING;
    sender->probed_ring = ring;
    sender->probe_seed = seed;
    return post_pending_gpu_probe(sender, error);
}

/* The lkey of the host or GPU memory that holds a segment of data. */
static uint32_t local_key(const struct endpoint *endpoint, const struct segment *segment)
{
    const struct device_ring *ring = segment->device;
    return (ring ? endpoint->device_regions[ring->slot] : endpoint->data_region)->lkey;
}

/* How many bytes flow control lets the worker RDMA-write in its next batch, perhaps 0. It is at
 * most a quarter of the aggregator's buffer, so that the aggregator can empty one part while the
 * next is written, and a write stays below any port's max_msg_sz. */
static size_t sendable_bytes(const struct sender *sender)
{
    if (!can_commit(sender))
        return 0;
    size_t in_window = sender->committed.position - sender->credited.position;
    return MIN(sender->window.size - in_window, MIN(sender->window.size / 4, MAX_FRAME_BYTES));
}

int verbs_sender_send(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint_of(link));
    const struct window_grant *window = &sender->window;
    struct ibv_sge pieces[WRITES_PER_COMMIT];
    struct ibv_send_wr writes[WRITES_PER_COMMIT];
    size_t budget = sendable_bytes(sender);
    size_t write_count = 0;
    size_t used = 0; /* of segments[0] */
    *taken = 0;
    while (count && *taken < budget && write_count < WRITES_PER_COMMIT) {
        size_t at = (sender->committed.position + *taken) & (window->size - 1);
        size_t size = MIN(MIN(segments->size - used, budget - *taken), window->size - at);
        struct ibv_sge *piece = &pieces[write_count];
        *piece = (struct ibv_sge){(uintptr_t)(segments->data + used), (uint32_t)size,
                                  local_key(&sender->endpoint, segments)};
        writes[write_count++] = rdma_write_request(piece, window->address + at, window->key);
        *taken += size;
        used += size;
        if (used == segments->size) {
            segments++;
            count--;
            used = 0;
        }
    }
    if (write_count == 0)
        return 0;
    sender->committed.position += *taken;
    sender->committed.commits++;
    return endpoint_post(&sender->endpoint, writes, write_count, sender->committed, error);
}
