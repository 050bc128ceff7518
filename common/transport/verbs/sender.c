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
    struct note committed;
    struct note credited;
    const struct device_ring *on_trial; /* or NULL */
    uint64_t trial_seed;
    uint64_t trial_commit; /* 0 until it is posted */
};

static struct sender *sender_of(struct endpoint *endpoint)
{
    return CONTAINER_OF(endpoint, struct sender, endpoint);
}

static int connect_queue_pair(struct sender *sender, struct muster_error *error)
{
    struct endpoint *endpoint = &sender->endpoint;
    TRY(endpoint_make_queues(endpoint, WRITES_PER_COMMIT, error));
    TRY(endpoint_register(endpoint, sender->ring, sender->ring_size, sender->min_ring_size, 0,
                          error));
    endpoint->link.ring_size = endpoint->data_region->length;
    endpoint->link.nic = ibv_get_device_name(endpoint->id->verbs->device);
    struct rdma_conn_param parameters =
        endpoint_parameters(&endpoint->ticket, sizeof endpoint->ticket);
    return rdma_connect(endpoint->id, &parameters) ? FAIL_ERRNO(error, "rdma_connect") : 0;
}

static int take_window(struct sender *sender, const struct rdma_conn_param *accepted,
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

static int on_event(struct endpoint *endpoint, const struct rdma_cm_event *event,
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
        return take_window(sender_of(endpoint), &event->param.conn, error);
    case RDMA_CM_EVENT_ADDR_ERROR:
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "no RDMA device here reaches the aggregator's address; use its address on the "
                    "RDMA network");
    default:
        return FAIL(error, MUSTER_E_DISCONNECTED, "rdma_cm reported %s (status %d)",
                    rdma_event_str(event->event), event->status);
    }
}

static bool can_commit(const struct sender *sender)
{
    return endpoint_can_post(&sender->endpoint) &&
           sender->committed.commits - sender->credited.commits < NOTE_SLOTS;
}

static struct ibv_send_wr write_request(struct ibv_sge *piece, uint64_t address, uint32_t key)
{
    /* Never inline: the CPU would do the copying, and it cannot read a GPU's memory. */
    return (struct ibv_send_wr){
        .sg_list = piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {address, key}};
}

/* A trial may have to wait for a slot. */
static int post_trial(struct sender *sender, struct muster_error *error)
{
    const struct device_ring *ring = sender->on_trial;
    if (!ring || sender->trial_commit || !can_commit(sender))
        return 0;
    struct ibv_sge piece = {(uintptr_t)(ring->bytes + ring->size - TRIAL_BYTES), TRIAL_BYTES,
                            sender->endpoint.device_regions[ring->slot]->lkey};
    struct ibv_send_wr write =
        write_request(&piece, sender->window.trial_address, sender->window.trial_key);
    sender->trial_commit = ++sender->committed.commits;
    struct note note = {sender->committed.position, sender->trial_commit, sender->trial_seed};
    return endpoint_post(&sender->endpoint, &write, 1, note, error);
}

static void end_trial(struct sender *sender, bool intact)
{
    struct ibv_mr **region = &sender->endpoint.device_regions[sender->on_trial->slot];
    if (!intact) {
        ibv_dereg_mr(*region);
        *region = NULL;
    }
    sender->endpoint.link.trial = intact ? TRIAL_INTACT : TRIAL_GARBLED;
    sender->on_trial = NULL;
    sender->trial_commit = 0;
}

static int on_credit(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint);
    if (note->position < sender->credited.position || note->position > sender->committed.position ||
        note->commits <= sender->credited.commits || note->commits > sender->committed.commits)
        return FAIL(error, MUSTER_E_PROTOCOL, "a credit covers what was never sent");
    sender->credited = *note;
    if (sender->trial_commit && note->commits >= sender->trial_commit)
        end_trial(sender, note->seed == sender->trial_seed);
    return post_trial(sender, error);
}

static int on_sent(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    endpoint->link.finished = note->position;
    return post_trial(sender_of(endpoint), error);
}

static int resolve(struct endpoint *endpoint, const struct link_terms *terms,
                   struct muster_error *error)
{
    uint16_t port;
    if (terms->offer_size != sizeof port)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(&port, terms->offer, sizeof port);
    struct address aggregator;
    TRY(socket_address(terms->control, true, &aggregator, error));
    address_set_port(&aggregator, port);
    if (rdma_create_id(endpoint->events, &endpoint->id, NULL, RDMA_PS_TCP) != 0)
        return FAIL_ERRNO(error, "rdma_create_id");
    struct sockaddr *source = terms->source ? (struct sockaddr *)&terms->source->storage : NULL;
    if (rdma_resolve_addr(endpoint->id, source, (struct sockaddr *)&aggregator.storage,
                          RESOLVE_TIMEOUT_MS) != 0)
        return FAIL_ERRNO(error, "no RDMA device here reaches the aggregator's address");
    return 0;
}

int sender_dial(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    static const struct endpoint_role role = {on_event, on_credit, on_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct sender), &role, terms, &endpoint, error));
    struct sender *sender = sender_of(endpoint);
    sender->ring = terms->ring;
    sender->ring_size = terms->ring_size;
    sender->min_ring_size = terms->ring_may_shrink ? MIN_RING_BYTES : terms->ring_size;
    sender->committed.position = sender->credited.position = terms->position;

    int status = resolve(endpoint, terms, error);
    if (status == 0)
        *out = &endpoint->link;
    else
        endpoint_close(&endpoint->link);
    return status;
}

/* The region takes the ring's device address, so that requests carry ordinary device pointers. */
static int register_device(struct endpoint *endpoint, const struct device_ring *ring,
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

int sender_try_device(struct link *link, const struct device_ring *ring, uint64_t seed,
                      struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint_of(link));
    TRY(register_device(&sender->endpoint, ring, error));
    link->trial = TRIAL_PENDING;
    sender->on_trial = ring;
    sender->trial_seed = seed;
    return post_trial(sender, error);
}

/* A link that replaces another registers each device ring when it first meets it. */
static int find_key(struct endpoint *endpoint, const struct segment *segment, uint32_t *key,
                    struct muster_error *error)
{
    const struct device_ring *ring = segment->device;
    if (ring)
        TRY(register_device(endpoint, ring, error));
    *key = (ring ? endpoint->device_regions[ring->slot] : endpoint->data_region)->lkey;
    return 0;
}

/* A commit covers at most a quarter of the window, so that the aggregator can empty one part
 * while the next is written. That also keeps a write below any port's max_msg_sz. */
static size_t commit_budget(const struct sender *sender)
{
    if (!can_commit(sender))
        return 0;
    size_t in_window = sender->committed.position - sender->credited.position;
    return MIN(sender->window.size - in_window, MIN(sender->window.size / 4, MAX_FRAME_BYTES));
}

int sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error)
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
        TRY(find_key(&sender->endpoint, segments, &piece->lkey, error));
        writes[write_count++] = write_request(piece, window->address + at, window->key);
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
