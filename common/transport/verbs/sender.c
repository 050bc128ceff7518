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

/* The sender, the worker's end of a link, that embeds this verbs endpoint. */
static struct sender *sender_of(struct endpoint *endpoint)
{
    return CONTAINER_OF(endpoint, struct sender, endpoint);
}

/* Once the route is resolved: creates the queues, registers the ring, and asks to connect with the
 * ticket. */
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

/* Once the connection is established: checks and keeps the window that the aggregator granted, and
 * sends a first, empty commit. */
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

/* Whether another commit may be sent: a send slot is free, and the aggregator has a receive posted
 * for it. */
static bool can_commit(const struct sender *sender)
{
    return endpoint_can_post(&sender->endpoint) &&
           sender->committed.commits - sender->credited.commits < MESSAGE_SLOTS;
}

/* A work request that RDMA-writes `piece` to the remote `address`. */
static struct ibv_send_wr rdma_write_request(struct ibv_sge *piece, uint64_t address, uint32_t key)
{
    /* Never inline: the CPU would do the copying, and it cannot read a GPU's memory. */
    return (struct ibv_send_wr){
        .sg_list = piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {address, key}};
}

/* Posts the test write of a GPU probe that has been started and not yet posted, if a commit can be
 * sent now. */
static int post_pending_gpu_probe(struct sender *sender, struct muster_error *error)
{
    const struct device_ring *ring = sender->probed_ring;
    if (!ring || sender->probe_commit || !can_commit(sender))
        return 0;
    struct ibv_sge piece = {(uintptr_t)(ring->bytes + ring->size - GPU_PROBE_BYTES),
                            GPU_PROBE_BYTES, sender->endpoint.device_regions[ring->slot]->lkey};
    struct ibv_send_wr write =
        rdma_write_request(&piece, sender->window.probe_address, sender->window.probe_key);
    sender->probe_commit = ++sender->committed.commits;
    struct control_message message = {sender->committed.position, sender->probe_commit,
                                      sender->probe_seed};
    return endpoint_post(&sender->endpoint, &write, 1, message, error);
}

/* Records a GPU probe's outcome in the link. If the bytes arrived garbled, deregisters that GPU's
 * ring. */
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

/* Checks and records a credit from the aggregator, which frees part of the window. It finishes a
 * GPU probe that the credit answers, and posts one that was waiting for credit. */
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

/* The worker's on_sent hook, for a commit whose writes have completed: advances the link's
 * `finished`, since the NIC no longer reads that part of the ring, and posts any waiting GPU
 * probe. */
static int on_commit_sent(struct endpoint *endpoint, const struct control_message *message,
                          struct muster_error *error)
{
    endpoint->link.finished = message->position;
    return post_pending_gpu_probe(sender_of(endpoint), error);
}

/* Asks rdma_cm for the RDMA device that reaches the aggregator, at the control connection's address
 * and the offer's port. */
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
    if (ring->dma_buf < 0) {
        /* Without the right to write, some kernels pin zeros in place of what they cannot reach. */
        *region =
            ibv_reg_mr(endpoint->domain, (void *)ring->bytes, ring->size, IBV_ACCESS_LOCAL_WRITE);
        if (!*region && errno == EFAULT)
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s cannot register GPU memory; load nvidia-peermem", endpoint->link.nic);
    } else {
        *region = ibv_reg_dmabuf_mr(endpoint->domain, 0, ring->size, (uintptr_t)ring->bytes,
                                    ring->dma_buf, 0);
        if (!*region && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT))
            return FAIL(error, MUSTER_E_UNSUPPORTED,
                        "%s does not take dma-bufs, which need Linux 5.12 and a NIC such as mlx5",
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

/* Gives the lkey of the memory that holds a segment. It registers the segment's GPU ring if this
 * link has not yet, as happens when the link replaces another. */
static int find_local_key(struct endpoint *endpoint, const struct segment *segment, uint32_t *key,
                          struct muster_error *error)
{
    const struct device_ring *ring = segment->device;
    if (ring)
        TRY(register_gpu_ring(endpoint, ring, error));
    *key = (ring ? endpoint->device_regions[ring->slot] : endpoint->data_region)->lkey;
    return 0;
}

/* How many bytes the next commit may cover. That is at most a quarter of the window, so that the
 * aggregator can empty one part while the next is written, and a write stays below any port's
 * max_msg_sz. */
static size_t commit_budget(const struct sender *sender)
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
    size_t budget = commit_budget(sender);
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
