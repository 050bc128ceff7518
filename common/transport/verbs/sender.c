/* The worker's end of a verbs link. */
#include <errno.h>

#include "common/net/sockets.h"
#include "common/transport/verbs/endpoint.h"

enum { RESOLVE_TIMEOUT_MS = 2000 };

struct sender {
    struct endpoint endpoint;
    uint8_t *ring;
    size_t ring_size;
    size_t min_ring_size;
    struct window_grant window; /* size 0 until the connection is established */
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

/* Once rdma_cm has resolved the route: creates the queues, registers the worker's ring buffer, and
 * calls rdma_connect with the secret ticket that proves who the worker is. */
static int connect_queue_pair(struct sender *sender, struct muster_error *error)
{
    struct endpoint *endpoint = &sender->endpoint;
    TRY(endpoint_make_queues(endpoint, WRITES_PER_COMMIT, error));
    TRY(endpoint_register(endpoint, sender->ring, sender->ring_size, sender->min_ring_size, 0,
                          error));
    endpoint->link.ring_size = endpoint->data_region->length;
    endpoint->link.nic = ibv_get_device_name(endpoint->id->verbs->device);
    struct rdma_conn_param parameters =
        endpoint_connection_params(&endpoint->ticket, sizeof endpoint->ticket);
    return rdma_connect(endpoint->id, &parameters) ? FAIL_ERRNO(error, "rdma_connect") : 0;
}

/* Checks and keeps the address, size and rkey of the aggregator's receive buffer, which are the
 * private data of its accept. It then sends a first control message, which announces no data. */
static int accept_window_grant(struct sender *sender, const struct rdma_conn_param *accepted,
                               struct muster_error *error)
{
    struct window_grant window;
    memcpy(&window, accepted->private_data, sizeof window);
    if (window.size < MIN_WINDOW_BYTES || window.size > MAX_WINDOW_BYTES ||
        window.size != floor_power_of_two(window.size))
        return FAIL(error, MUSTER_E_PROTOCOL, "the aggregator granted a malformed window");
    sender->window = window;
    /* An empty commit proves the path before it is trusted. On iWARP it also lets the aggregator
     * send, which it may not do first. */
    sender->committed.commits++;
    return endpoint_post(&sender->endpoint, NULL, 0, sender->committed, error);
}

/* Handles an rdma_cm event on the worker's end: takes the next step of connecting, or fails the
 * link. */
static int on_connection_event(struct endpoint *endpoint, const struct rdma_cm_event *event,
                               struct muster_error *error)
{
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return rdma_resolve_route(endpoint->id, RESOLVE_TIMEOUT_MS)
                   ? FAIL_ERRNO(error, "rdma_resolve_route")
                   : 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return connect_queue_pair(sender_of(endpoint), error);
    case RDMA_CM_EVENT_ESTABLISHED:
        return accept_window_grant(sender_of(endpoint), &event->param.conn, error);
    case RDMA_CM_EVENT_ADDR_ERROR:
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "no RDMA device here reaches the aggregator's address; use its address on the "
                    "RDMA network");
    default:
        return FAIL(error, MUSTER_E_DISCONNECTED, "rdma_cm reported %s (status %d)",
                    rdma_event_str(event->event), event->status);
    }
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

/* Starts rdma_cm's resolution of the aggregator's address: the peer of the control connection, at
 * the port that the aggregator sent for this link. */
static int start_address_resolution(struct endpoint *endpoint, const struct link_params *params,
                                    struct muster_error *error)
{
    uint16_t port;
    if (params->offer_size != sizeof port)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(&port, params->offer, sizeof port);
    struct address aggregator;
    TRY(socket_address(params->control, true, &aggregator, error));
    address_set_port(&aggregator, port);
    if (rdma_create_id(endpoint->events, &endpoint->id, NULL, RDMA_PS_TCP) != 0)
        return FAIL_ERRNO(error, "rdma_create_id");
    struct sockaddr *source = params->source ? (struct sockaddr *)&params->source->storage : NULL;
    if (rdma_resolve_addr(endpoint->id, source, (struct sockaddr *)&aggregator.storage,
                          RESOLVE_TIMEOUT_MS) != 0)
        return FAIL_ERRNO(error, "no RDMA device here reaches the aggregator's address");
    return 0;
}

int verbs_sender_dial(const struct link_params *params, struct link **out,
                      struct muster_error *error)
{
    static const struct endpoint_role role = {on_connection_event, on_credit, on_commit_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct sender), &role, params, &endpoint, error));
    struct sender *sender = sender_of(endpoint);
    sender->ring = params->ring;
    sender->ring_size = params->ring_size;
    sender->min_ring_size = params->ring_may_shrink ? MIN_RING_BYTES : params->ring_size;
    sender->committed.position = sender->credited.position = params->position;

    int status = start_address_resolution(endpoint, params, error);
    if (status == 0)
        *out = &endpoint->link;
    else
        endpoint_close(&endpoint->link);
    return status;
}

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
        *region = ibv_reg_mr(endpoint->domain, (void *)start, size, IBV_ACCESS_LOCAL_WRITE);
        if (!*region && errno == EFAULT)
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s cannot register GPU memory; load nvidia-peermem", endpoint->link.nic);
    } else {
        *region = ibv_reg_dmabuf_mr(endpoint->domain, 0, size, (uintptr_t)start, ring->dma_buf, 0);
        if (!*region && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT))
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s does not take dma-bufs, which need Linux 5.12, rdma-core 34 and a "
                        "NIC such as mlx5",
                        endpoint->link.nic);
    }
    if (!*region)
        return FAIL_ERRNO(error, "%s cannot register %zu KiB of GPU memory (is BAR1 full?)",
                          endpoint->link.nic, ring->size / KIB);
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

/* Sets `*key` to the lkey of the host or GPU memory that holds a segment of data. It first
 * registers GPU memory that this connection has not yet, as happens after a reconnection. */
static int find_local_key(struct endpoint *endpoint, const struct segment *segment, uint32_t *key,
                          struct muster_error *error)
{
    const struct device_ring *ring = segment->device;
    if (ring)
        TRY(register_gpu_ring(endpoint, ring, error));
    *key = (ring ? endpoint->device_regions[ring->slot] : endpoint->data_region)->lkey;
    return 0;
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
        *piece = (struct ibv_sge){(uintptr_t)(segments->data + used), (uint32_t)size};
        TRY(find_local_key(&sender->endpoint, segments, &piece->lkey, error));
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
