/* The aggregator's end of a verbs link. It listens for one worker, on a port of its own. */
#include <arpa/inet.h>

#include "common/net/sockets.h"
#include "common/transport/nic_memory.h"
#include "common/transport/verbs/endpoint.h"

struct receiver {
    struct endpoint endpoint;
    uint16_t port;
    uint64_t commit_ends[NOTE_SLOTS]; /* of the commits not yet credited */
    struct note committed;
    struct note consumed; /* counts the commits that are wholly consumed */
    struct note credited;
    uint64_t trial_commit; /* the count of commits at the last trial */
};

static struct receiver *receiver_of(struct endpoint *endpoint)
{
    return CONTAINER_OF(endpoint, struct receiver, endpoint);
}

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
    TRY(endpoint_make_trial_page(endpoint, error));
    endpoint->window = map_for_nic(endpoint->window_size);
    if (!endpoint->window)
        return FAIL_MEMORY(error);
    TRY(endpoint_register(endpoint, endpoint->window, endpoint->window_size, MIN_WINDOW_BYTES,
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, error));
    struct window_grant grant = {.address = (uintptr_t)endpoint->window,
                                 .size = endpoint->data_region->length,
                                 .key = endpoint->data_region->rkey,
                                 .trial_key = endpoint->trial_region->rkey,
                                 .trial_address = (uintptr_t)endpoint->trial_page};
    struct rdma_conn_param parameters = endpoint_parameters(&grant, sizeof grant);
    return rdma_accept(endpoint->id, &parameters) ? FAIL_ERRNO(error, "rdma_accept") : 0;
}

static int on_event(struct endpoint *endpoint, const struct rdma_cm_event *event,
                    struct muster_error *error)
{
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        return accept_worker(endpoint, event, error);
    if (event->event == RDMA_CM_EVENT_ESTABLISHED)
        return 0;
    return FAIL(error, MUSTER_E_DISCONNECTED, "rdma_cm reported %s (status %d)",
                rdma_event_str(event->event), event->status);
}

/* Credit goes back a quarter at a time. A worker that is out of credit has used all of the
 * window or all of the slots, so it always gets some once they have been consumed. */
static int give_credit(struct receiver *receiver, struct muster_error *error)
{
    struct endpoint *endpoint = &receiver->endpoint;
    struct note *consumed = &receiver->consumed;
    while (consumed->commits < receiver->committed.commits &&
           receiver->commit_ends[consumed->commits % NOTE_SLOTS] <= consumed->position)
        consumed->commits++;
    uint64_t commits = consumed->commits - receiver->credited.commits;
    uint64_t bytes = consumed->position - receiver->credited.position;
    bool due = commits >= NOTE_SLOTS / 4 || (commits && bytes >= endpoint->data_region->length / 4);
    due |= receiver->credited.commits < receiver->trial_commit &&
           receiver->trial_commit <= consumed->commits;
    if (!due || !endpoint_can_post(endpoint))
        return 0;
    receiver->credited = *consumed;
    return endpoint_post(endpoint, NULL, 0, *consumed, error);
}

static void judge_trial(struct receiver *receiver, const struct note *note)
{
    bool intact = true;
    for (size_t i = 0; i < TRIAL_BYTES / sizeof(uint64_t); i++)
        intact &= receiver->endpoint.trial_page[i] == trial_word(note->seed, i);
    receiver->consumed.seed = intact ? note->seed : 0;
    receiver->trial_commit = note->commits;
}

static int on_commit(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    struct receiver *receiver = receiver_of(endpoint);
    if (note->commits != receiver->committed.commits + 1 ||
        note->commits - receiver->credited.commits > NOTE_SLOTS ||
        note->position < receiver->committed.position ||
        note->position - receiver->credited.position > endpoint->data_region->length)
        return FAIL(error, MUSTER_E_PROTOCOL, "a commit exceeds the worker's credit");
    receiver->commit_ends[receiver->committed.commits % NOTE_SLOTS] = note->position;
    receiver->committed = *note;
    endpoint->link.established = true;
    if (note->seed)
        judge_trial(receiver, note);
    return 0;
}

/* A credit may have been held back for want of a slot. */
static int on_sent(struct endpoint *endpoint, const struct note *note, struct muster_error *error)
{
    (void)note;
    return give_credit(receiver_of(endpoint), error);
}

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

int receiver_offer(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    static const struct endpoint_role role = {on_event, on_commit, on_sent};
    struct endpoint *endpoint;
    TRY(endpoint_new(sizeof(struct receiver), &role, terms, &endpoint, error));
    struct receiver *receiver = receiver_of(endpoint);
    endpoint->window_size = endpoint->link.pinned_size = terms->window_size;
    receiver->committed.position = terms->position;
    receiver->consumed = receiver->credited = receiver->committed;

    int status = start_listening(receiver, terms->control, error);
    if (status == 0)
        *out = &endpoint->link;
    else
        endpoint_close(&endpoint->link);
    return status;
}

int receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct receiver *receiver = receiver_of(endpoint);
    *count = MIN(size, receiver->committed.position - receiver->consumed.position);
    circular_read(bytes, endpoint->window, endpoint->data_region->length,
                  receiver->consumed.position, *count);
    receiver->consumed.position += *count;
    return give_credit(receiver, error);
}
