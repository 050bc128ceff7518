/* The aggregator's end of a verbs link. It listens for one worker, on a port of its own. */
#include <arpa/inet.h>

#include "common/net/sockets.h"
#include "common/transport/nic_memory.h"
#include "common/transport/verbs/endpoint.h"

struct receiver {
    struct endpoint endpoint;
    uint16_t port;
    uint64_t commit_ends[MESSAGE_SLOTS]; /* of the commits not yet credited */
    struct control_message committed;
    struct control_message consumed; /* counts the commits that are wholly consumed */
    struct control_message credited;
    uint64_t probe_commit; /* the count of commits at the last GPU probe */
};

/* The state of the aggregator's end of a connection, which embeds this verbs endpoint. */
static struct receiver *receiver_of(struct endpoint *endpoint)
{
    return CONTAINER_OF(endpoint, struct receiver, endpoint);
}

/* Answers an rdma_cm connect request. The first that carries this link's secret ticket is accepted,
 * with a new queue pair and a buffer to RDMA-write into, and the listener is destroyed. Any other
 * is rejected, which is not a failure. */
static int accept_worker(struct endpoint *endpoint, const struct rdma_cm_event *request,
                         struct muster_error *error)
{
    if (endpoint->id || !nonce_equal(request->param.conn.private_data, &endpoint->ticket)) {
        rdma_reject(request->id, NULL, 0);
        rdma_destroy_id(request->id);
        return 0;
    }
    endpoint->id = request->id;
    rdma_destroy_id(endpoint->listener);
    endpoint->listener = NULL;

    TRY(endpoint_make_queues(endpoint, 0, error));
    TRY(endpoint_make_probe_page(endpoint, error));
    endpoint->window = map_for_nic(endpoint->window_size);
    if (!endpoint->window)
        return FAIL_MEMORY(error);
    TRY(endpoint_register(endpoint, endpoint->window, endpoint->window_size, MIN_WINDOW_BYTES,
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, error));
    struct window_grant grant = {.address = (uintptr_t)endpoint->window,
                                 .size = endpoint->data_region->length,
                                 .key = endpoint->data_region->rkey,
                                 .probe_key = endpoint->probe_region->rkey,
                                 .probe_address = (uintptr_t)endpoint->probe_page};
    struct rdma_conn_param parameters = endpoint_connection_params(&grant, sizeof grant);
    return rdma_accept(endpoint->id, &parameters) ? FAIL_ERRNO(error, "rdma_accept") : 0;
}

/* Handles an rdma_cm event on the aggregator's end: accepts the worker, or fails the link. */
static int on_connection_event(struct endpoint *endpoint, const struct rdma_cm_event *event,
                               struct muster_error *error)
{
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        return accept_worker(endpoint, event, error);
    if (event->event == RDMA_CM_EVENT_ESTABLISHED)
        return 0;
    return FAIL(error, MUSTER_E_DISCONNECTED, "rdma_cm reported %s (status %d)",
                rdma_event_str(event->event), event->status);
}

/* Sends the worker a flow-control credit, which says how much of its data has been consumed. One is
 * due after a quarter of the receive buffer or of the message slots, or after a test write from GPU
 * memory. A blocked worker has used up the buffer or the slots, so it always gets one. */
static int send_credit_if_due(struct receiver *receiver, struct muster_error *error)
{
    struct endpoint *endpoint = &receiver->endpoint;
    struct control_message *consumed = &receiver->consumed;
    while (consumed->commits < receiver->committed.commits &&
           receiver->commit_ends[consumed->commits % MESSAGE_SLOTS] <= consumed->position)
        consumed->commits++;
    uint64_t commits = consumed->commits - receiver->credited.commits;
    uint64_t bytes = consumed->position - receiver->credited.position;
    bool due =
        commits >= MESSAGE_SLOTS / 4 || (commits && bytes >= endpoint->data_region->length / 4);
    due |= receiver->credited.commits < receiver->probe_commit &&
           receiver->probe_commit <= consumed->commits;
    if (!due || !endpoint_can_post(endpoint))
        return 0;
    receiver->credited = *consumed;
    return endpoint_post(endpoint, NULL, 0, *consumed, error);
}

/* Checks that the worker's test write from GPU memory left the pattern for the seed in `message`.
 * If so, the next flow-control message to the worker will echo that seed, and else 0. */
static void check_gpu_probe(struct receiver *receiver, const struct control_message *message)
{
    bool intact = true;
    for (size_t i = 0; i < GPU_PROBE_BYTES / sizeof(uint64_t); i++)
        intact &= receiver->endpoint.probe_page[i] == gpu_probe_word(message->seed, i);
    receiver->consumed.seed = intact ? message->seed : 0;
    receiver->probe_commit = message->commits;
}

/* Handles the worker's notice that it has RDMA-written more data: makes those bytes readable, and
 * marks the link as established. Fails if they exceed what flow control allowed. If the notice
 * announces a test write from GPU memory, it checks that too. */
static int on_commit(struct endpoint *endpoint, const struct control_message *message,
                     struct muster_error *error)
{
    struct receiver *receiver = receiver_of(endpoint);
    if (message->commits != receiver->committed.commits + 1 ||
        message->commits - receiver->credited.commits > MESSAGE_SLOTS ||
        message->position < receiver->committed.position ||
        message->position - receiver->credited.position > endpoint->data_region->length)
        return FAIL(error, MUSTER_E_PROTOCOL, "a commit exceeds the worker's credit");
    receiver->commit_ends[receiver->committed.commits % MESSAGE_SLOTS] = message->position;
    receiver->committed = *message;
    endpoint->link.established = true;
    if (message->seed)
        check_gpu_probe(receiver, message);
    return 0;
}

/* Called when the SEND of a flow-control credit to the worker has completed: sends the next credit
 * if one is due, since a send slot is now free. */
static int on_credit_sent(struct endpoint *endpoint, const struct control_message *message,
                          struct muster_error *error)
{
    (void)message;
    return send_credit_if_due(receiver_of(endpoint), error);
}

/* Listens with rdma_cm on a free port of the local address of the socket `control`, and records
 * that port in the link, to be sent to the worker. */
static int start_listening(struct receiver *receiver, int control, struct muster_error *error)
{
    struct endpoint *endpoint = &receiver->endpoint;
    struct address address;
    TRY(socket_address(control, false, &address, error));
    address_set_port(&address, 0);
    if (rdma_create_id(endpoint->events, &endpoint->listener, NULL, RDMA_PS_TCP) != 0)
        return FAIL_ERRNO(error, "rdma_create_id");
    if (rdma_bind_addr(endpoint->listener, (struct sockaddr *)&address.storage) != 0)
        return FAIL_ERRNO(error, "the address that the worker used is not on an RDMA device");
    if (rdma_listen(endpoint->listener, 1) != 0)
        return FAIL_ERRNO(error, "rdma_listen");
    receiver->port = ntohs(rdma_get_src_port(endpoint->listener));
    endpoint->link.offer = &receiver->port;
    endpoint->link.offer_size = sizeof receiver->port;
    return 0;
}

int verbs_receiver_offer(const struct link_params *params, struct link **out,
                         struct muster_error *error)
{
    static const struct endpoint_role role = {on_connection_event, on_commit, on_credit_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct receiver), &role, params, &endpoint, error));
    struct receiver *receiver = receiver_of(endpoint);
    endpoint->window_size = endpoint->link.pinned_size = params->window_size;
    endpoint->link.extra_descriptors = 2; /* the channels of rdma_cm and of completions */
    receiver->committed.position = params->position;
    receiver->consumed = receiver->credited = receiver->committed;

    int status = start_listening(receiver, params->control, error);
    if (status == 0)
        *out = &endpoint->link;
    else
        endpoint_close(&endpoint->link);
    return status;
}

int verbs_receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                           struct muster_error *error)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct receiver *receiver = receiver_of(endpoint);
    *count = MIN(size, receiver->committed.position - receiver->consumed.position);
    circular_read(bytes, endpoint->window, endpoint->data_region->length,
                  receiver->consumed.position, *count);
    receiver->consumed.position += *count;
    return send_credit_if_due(receiver, error);
}
