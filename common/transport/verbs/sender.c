/* The worker's end of a verbs link. */
#include "common/sockets.h"
#include "common/transport/verbs/endpoint.h"

enum {
    RESOLVE_TIMEOUT_MS = 2000
};

struct sender {
    struct endpoint endpoint;
    uint8_t *ring;
    size_t ring_size;
    size_t min_ring_size;
    struct window_grant window; /* size 0 until the connection is established */
    struct note committed;
    struct note credited;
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

static int on_credit(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    struct sender *sender = sender_of(endpoint);
    if (note->position < sender->credited.position || note->position > sender->committed.position ||
        note->commits <= sender->credited.commits || note->commits > sender->committed.commits)
        return FAIL(error, MUSTER_E_PROTOCOL, "a credit covers what was never sent");
    sender->credited = *note;
    return 0;
}

static int on_sent(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    (void)error;
    endpoint->link.finished = note->position;
    return 0;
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
    if (rdma_resolve_addr(endpoint->id, NULL, (struct sockaddr *)&aggregator.storage,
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

/* A commit covers at most a quarter of the window, so that the aggregator can empty one part
 * while the next is written. That also keeps a write below any port's max_msg_sz. */
static size_t commit_budget(const struct sender *sender)
{
    if (!endpoint_can_post(&sender->endpoint) ||
        sender->committed.commits - sender->credited.commits == NOTE_SLOTS)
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
        pieces[write_count] = (struct ibv_sge){(uintptr_t)(segments->data + used), (uint32_t)size,
                                               sender->endpoint.data_region->lkey};
        writes[write_count] = (struct ibv_send_wr){.sg_list = &pieces[write_count],
                                                   .num_sge = 1,
                                                   .opcode = IBV_WR_RDMA_WRITE,
                                                   .wr.rdma = {window->address + at, window->key}};
        write_count++;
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
