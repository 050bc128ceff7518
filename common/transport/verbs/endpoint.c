#include "common/transport/verbs/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/transport/nic_memory.h"

#define MESSAGE_BUFFER_BYTES (sizeof(struct control_message) * 2 * MESSAGE_SLOTS)

enum {
    RETRIES = 7,
    /* 4.096 us * 2^18, about a second a try, rides out many workers converging on one port. */
    ACK_TIMEOUT_EXPONENT = 18,
    MAX_PRIVATE_DATA = UINT8_MAX,
};

/* Makes an RDMA channel's descriptor non-blocking, and adds it to the link's epoll set. */
static int watch_channel(struct endpoint *endpoint, int fd, struct muster_error *error)
{
    struct epoll_event interest = {.events = EPOLLIN};
    if (fcntl(fd, F_SETFL, O_NONBLOCK) != 0 ||
        epoll_ctl(endpoint->link.fd, EPOLL_CTL_ADD, fd, &interest) != 0)
        return FAIL_ERRNO(error, "cannot watch an RDMA channel");
    return 0;
}

/* Creates the link's epoll set, and the rdma_cm event channel in it. */
static int open_channels(struct endpoint *endpoint, struct muster_error *error)
{
    endpoint->link.fd = epoll_create1(EPOLL_CLOEXEC);
    if (endpoint->link.fd < 0)
        return FAIL_ERRNO(error, "epoll_create1");
    endpoint->events = rdma_create_event_channel();
    if (!endpoint->events)
        return FAIL_ERRNO(error, "cannot open rdma_cm (is the rdma_ucm module loaded?)");
    return watch_channel(endpoint, endpoint->events->fd, error);
}

int endpoint_new(size_t size, const struct endpoint_role *role, const struct link_params *params,
                 struct endpoint **out, struct muster_error *error)
{
    struct endpoint *endpoint = calloc(1, size);
    if (!endpoint)
        return FAIL_MEMORY(error);
    endpoint->link = (struct link){.events = POLLIN, .finished = params->position};
    endpoint->role = role;
    endpoint->ticket = params->ticket;
    int status = open_channels(endpoint, error);
    if (status == 0)
        *out = endpoint;
    else
        endpoint_close(&endpoint->link);
    return status;
}

/* Reports errno for a verbs object that could not be made, naming the locked-memory limit if that
 * is the likely cause. */
static int fail_to_create(const char *what, struct muster_error *error)
{
    if (errno == ENOMEM || errno == EPERM)
        return FAIL(error, MUSTER_E_NO_MEMORY,
                    "cannot pin memory for %s; raise the locked-memory limit (ulimit -l)", what);
    return FAIL_ERRNO(error, "cannot create %s", what);
}

int endpoint_register(struct endpoint *endpoint, void *memory, size_t size, size_t min_size,
                      int access, struct muster_error *error)
{
    for (;; size /= 2) {
        /* The function, since the macro would call one that older libraries lack. */
        endpoint->data_region = (ibv_reg_mr)(endpoint->domain, memory, size, access);
        if (endpoint->data_region)
            return 0;
        if (errno != ENOMEM || size <= min_size)
            return fail_to_create("an RDMA buffer", error);
    }
}

int endpoint_make_probe_page(struct endpoint *endpoint, struct muster_error *error)
{
    endpoint->probe_page = map_for_nic(GPU_PROBE_BYTES);
    if (!endpoint->probe_page)
        return FAIL_MEMORY(error);
    endpoint->probe_region = ibv_reg_mr(endpoint->domain, endpoint->probe_page, GPU_PROBE_BYTES,
                                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    return endpoint->probe_region ? 0 : fail_to_create("test writes", error);
}

/* The scatter/gather entry for element `slot` of the endpoint's registered array of control
 * messages. */
static struct ibv_sge message_slot_sge(const struct endpoint *endpoint, uint64_t slot)
{
    return (struct ibv_sge){(uintptr_t)&endpoint->messages[slot], sizeof(struct control_message),
                            endpoint->messages_region->lkey};
}

/* Posts a receive for a control message from the peer, into element `slot` of the endpoint's array
 * of those. */
static int post_receive(struct endpoint *endpoint, uint64_t slot, struct muster_error *error)
{
    struct ibv_sge piece = message_slot_sge(endpoint, slot);
    struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;
    errno = ibv_post_recv(endpoint->id->qp, &request, &refused);
    return errno ? FAIL_ERRNO(error, "ibv_post_recv") : 0;
}

/* Asks for an event on the completion channel at the next completion. */
static int arm_completion_queue(struct endpoint *endpoint, struct muster_error *error)
{
    errno = ibv_req_notify_cq(endpoint->queue, 0);
    return errno ? FAIL_ERRNO(error, "ibv_req_notify_cq") : 0;
}

int endpoint_make_queues(struct endpoint *endpoint, uint32_t writes_per_message,
                         struct muster_error *error)
{
    struct ibv_context *device = endpoint->id->verbs;
    uint32_t send_slots = MESSAGE_SLOTS * (writes_per_message + 1);
    endpoint->domain = ibv_alloc_pd(device);
    if (!endpoint->domain)
        return FAIL_ERRNO(error, "ibv_alloc_pd");
    endpoint->completions = ibv_create_comp_channel(device);
    if (!endpoint->completions)
        return FAIL_ERRNO(error, "ibv_create_comp_channel");
    TRY(watch_channel(endpoint, endpoint->completions->fd, error));
    /* Room for every request: when a queue pair fails, even the unsignalled ones complete. */
    endpoint->queue =
        ibv_create_cq(device, (int)(send_slots + MESSAGE_SLOTS), NULL, endpoint->completions, 0);
    if (!endpoint->queue)
        return fail_to_create("a completion queue", error);
    TRY(arm_completion_queue(endpoint, error));

    struct ibv_qp_init_attr attributes = {
        .send_cq = endpoint->queue,
        .recv_cq = endpoint->queue,
        .cap = {.max_send_wr = send_slots,
                .max_recv_wr = MESSAGE_SLOTS,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    /* iWARP has no such option, and needs none. */
    uint8_t ack_timeout = ACK_TIMEOUT_EXPONENT;
    rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout,
                    sizeof ack_timeout);
    if (rdma_create_qp(endpoint->id, endpoint->domain, &attributes) != 0)
        return fail_to_create("a queue pair", error);

    endpoint->messages = map_for_nic(MESSAGE_BUFFER_BYTES);
    if (!endpoint->messages)
        return FAIL_MEMORY(error);
    endpoint->messages_region = ibv_reg_mr(endpoint->domain, endpoint->messages,
                                           MESSAGE_BUFFER_BYTES, IBV_ACCESS_LOCAL_WRITE);
    if (!endpoint->messages_region)
        return fail_to_create("commit messages", error);
    for (uint64_t slot = 0; slot < MESSAGE_SLOTS; slot++)
        TRY(post_receive(endpoint, slot, error));
    return 0;
}

int endpoint_post(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                  struct control_message message, struct muster_error *error)
{
    uint64_t slot = MESSAGE_SLOTS + endpoint->messages_posted % MESSAGE_SLOTS;
    endpoint->messages[slot] = message;
    struct ibv_sge piece = message_slot_sge(endpoint, slot);
    struct ibv_send_wr send = {.wr_id = slot,
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *first = &send;
    while (write_count--) {
        writes[write_count].next = first;
        first = &writes[write_count];
    }
    struct ibv_send_wr *refused;
    errno = ibv_post_send(endpoint->id->qp, first, &refused);
    if (errno)
        return FAIL_ERRNO(error, "ibv_post_send");
    endpoint->messages_posted++;
    return 0;
}

struct rdma_conn_param endpoint_connection_params(const void *private_data, size_t size)
{
    return (struct rdma_conn_param){.private_data = private_data,
                                    .private_data_len = (uint8_t)size,
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RETRIES};
}

/* Acknowledges each pending rdma_cm event, and passes a copy to the endpoint's callback for those.
 * It stops at the first failure. */
static int handle_connection_events(struct endpoint *endpoint, struct muster_error *error)
{
    struct rdma_cm_event *borrowed;
    while (rdma_get_cm_event(endpoint->events, &borrowed) == 0) {
        /* Acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *borrowed;
        uint8_t private_data[MAX_PRIVATE_DATA] = {0};
        if (event.param.conn.private_data)
            memcpy(private_data, event.param.conn.private_data, event.param.conn.private_data_len);
        event.param.conn.private_data = private_data;
        rdma_ack_cm_event(borrowed);
        TRY(endpoint->role->on_event(endpoint, &event, error));
    }
    return errno == EAGAIN ? 0 : FAIL_ERRNO(error, "rdma_get_cm_event");
}

/* Handles one work completion, by passing the control message that was sent or received to the
 * endpoint's callback for that. A receive is posted again first. Fails, which ends the connection,
 * if the work failed or the message is malformed. */
static int handle_completion(struct endpoint *endpoint, const struct ibv_wc *completion,
                             struct muster_error *error)
{
    if (completion->status != IBV_WC_SUCCESS)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the queue pair failed: %s",
                    ibv_wc_status_str(completion->status));
    struct control_message message = endpoint->messages[completion->wr_id];
    if (completion->wr_id >= MESSAGE_SLOTS) {
        endpoint->messages_completed++;
        return endpoint->role->on_sent(endpoint, &message, error);
    }
    if (completion->byte_len != sizeof message)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed commit or credit");
    TRY(post_receive(endpoint, completion->wr_id, error));
    return endpoint->role->on_message(endpoint, &message, error);
}

/* Handles all that is in the completion queue, and arms the queue again. */
static int handle_completions(struct endpoint *endpoint, struct muster_error *error)
{
    struct ibv_cq *queue;
    void *context;
    /* A notification fires once, so arm again and only then poll: nothing falls between. */
    if (ibv_get_cq_event(endpoint->completions, &queue, &context) == 0) {
        ibv_ack_cq_events(queue, 1);
        TRY(arm_completion_queue(endpoint, error));
    }
    struct ibv_wc completions[MESSAGE_SLOTS];
    for (int count = MESSAGE_SLOTS; count == MESSAGE_SLOTS;) {
        count = ibv_poll_cq(endpoint->queue, MESSAGE_SLOTS, completions);
        if (count < 0)
            return FAIL(error, MUSTER_E_DISCONNECTED, "the completion queue failed");
        for (int i = 0; i < count; i++)
            TRY(handle_completion(endpoint, &completions[i], error));
    }
    return 0;
}

int endpoint_progress(struct link *link, struct muster_error *error)
{
    struct endpoint *endpoint = endpoint_of(link);
    TRY(handle_connection_events(endpoint, error));
    return endpoint->queue ? handle_completions(endpoint, error) : 0;
}

void endpoint_forget(struct link *link)
{
    struct endpoint *endpoint = endpoint_of(link);
    if (endpoint->completions)
        close(endpoint->completions->fd);
    close(endpoint->events->fd);
    close(link->fd);
}

/* Deregisters a memory region, and unmaps `size` bytes at `mapping`. Either may be NULL. */
static void release_memory(struct ibv_mr *region, void *mapping, size_t size)
{
    if (region)
        ibv_dereg_mr(region);
    if (mapping)
        munmap(mapping, size);
}

void endpoint_close(struct link *link)
{
    struct endpoint *endpoint = endpoint_of(link);
    /* The queue pair goes first: only its end revokes the peer's access to the window. */
    if (endpoint->id && endpoint->id->qp) {
        rdma_disconnect(endpoint->id);
        rdma_destroy_qp(endpoint->id);
    }
    for (size_t slot = 0; slot < MAX_DEVICE_RINGS; slot++)
        release_memory(endpoint->device_regions[slot], NULL, 0);
    release_memory(endpoint->data_region, endpoint->window, endpoint->window_size);
    release_memory(endpoint->probe_region, endpoint->probe_page, GPU_PROBE_BYTES);
    release_memory(endpoint->messages_region, endpoint->messages, MESSAGE_BUFFER_BYTES);
    if (endpoint->queue)
        ibv_destroy_cq(endpoint->queue);
    if (endpoint->completions)
        ibv_destroy_comp_channel(endpoint->completions);
    if (endpoint->domain)
        ibv_dealloc_pd(endpoint->domain);
    if (endpoint->id)
        rdma_destroy_id(endpoint->id);
    if (endpoint->listener)
        rdma_destroy_id(endpoint->listener);
    if (endpoint->events)
        rdma_destroy_event_channel(endpoint->events);
    if (link->fd >= 0)
        close(link->fd);
    free(endpoint);
}
