#include "common/transport/verbs/receiver.h"

#include "common/transport/nic_memory.h"
#include "common/transport/verbs/cm.h"
#include "common/transport/verbs/pairing.h"

struct receiver {
    struct endpoint endpoint;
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

/* Lets the offer go. Were the worker to send to a queue pair that is not ready, its packet would be
 * dropped, and sent again only after a whole timeout. */
static int on_connected(struct endpoint *endpoint, struct muster_error *error)
{
    (void)error;
    endpoint->link.offer_pending = false;
    return 0;
}

/* Pins the window, and a page for test writes from GPU memory, and grants them to the worker. */
static int on_greeting(struct endpoint *endpoint, const struct window_grant *unused,
                       struct muster_error *error)
{
    (void)unused;
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    endpoint->probe_page = map_for_nic(GPU_PROBE_BYTES);
    endpoint->window = map_for_nic(endpoint->window_size);
    if (!endpoint->probe_page || !endpoint->window)
        return FAIL_MEMORY(error);
    endpoint->probe_region =
        endpoint_register(endpoint, endpoint->probe_page, GPU_PROBE_BYTES, access);
    if (!endpoint->probe_region)
        return fail_to_create("test writes", error);
    TRY(endpoint_register_data(endpoint, endpoint->window, endpoint->window_size, MIN_WINDOW_BYTES,
                               access, error));
    struct window_grant grant = {.address = (uintptr_t)endpoint->window,
                                 .size = endpoint->data_region->length,
                                 .key = endpoint->data_region->rkey,
                                 .probe_key = endpoint->probe_region->rkey,
                                 .probe_address = (uintptr_t)endpoint->probe_page};
    return endpoint_greet(endpoint, grant, error);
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

/* Makes a queue pair on the port, and starts to connect it to the worker's. */
static int answer_request(struct endpoint *endpoint, const struct link_params *params,
                          struct muster_error *error)
{
    TRY(pairing_open(endpoint, params->port, params->rdma, error));
    endpoint->own.peer_may_follow = true;
    endpoint->link.offer = &endpoint->own.address;
    endpoint->link.offer_size = sizeof endpoint->own.address;
    endpoint->link.offer_pending = true;
    return pairing_connect(endpoint, params->request, params->request_size, error);
}

int verbs_receiver_offer(const struct link_params *params, struct link **out,
                         struct muster_error *error)
{
    static const struct endpoint_role role = {0, on_connected, on_greeting, on_commit,
                                              on_credit_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct receiver), &role, &endpoint, error));
    *out = &endpoint->link;
    struct receiver *receiver = receiver_of(endpoint);
    endpoint->ticket = params->ticket;
    endpoint->window_size = endpoint->link.pinned_size = params->window_size;
    endpoint->link.extra_descriptors = 2; /* for completions, and the eventfd or rdma_cm's */
    receiver->committed.position = params->position;
    receiver->consumed = receiver->credited = receiver->committed;

    /* Either end may call for rdma_cm. The worker does so by making no request. */
    if (params->request_size && !cm_is_wanted(params))
        return answer_request(endpoint, params, error);
    TRY(cm_open(endpoint, params->rdma, error));
    return cm_listen(endpoint, params->control, error);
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
