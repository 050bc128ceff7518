#include "common/transport/verbs/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/transport/nic_memory.h"

/* The ids of work requests. Those from 0 on are the receives of control messages, by slot. */
enum { FIRST_SEND = MESSAGE_SLOTS, GREETING_RECEIVE = 2 * MESSAGE_SLOTS, GREETING_SEND };

int endpoint_new(size_t size, const struct endpoint_role *role, struct endpoint **out,
                 struct muster_error *error)
{
    struct endpoint *endpoint = calloc(1, size);
    if (!endpoint)
        return FAIL_MEMORY(error);
    endpoint->link = (struct link){.fd = epoll_create1(EPOLL_CLOEXEC), .events = POLLIN};
    endpoint->role = role;
    endpoint->wake = -1;
    if (endpoint->link.fd < 0) {
        free(endpoint);
        return FAIL_ERRNO(error, "epoll_create1");
    }
    devices_init();
    *out = endpoint;
    return 0;
}

int endpoint_watch_descriptor(struct endpoint *endpoint, int fd, struct muster_error *error)
{
    struct epoll_event interest = {.events = EPOLLIN};
    if (fcntl(fd, F_SETFL, O_NONBLOCK) != 0 ||
        epoll_ctl(endpoint->link.fd, EPOLL_CTL_ADD, fd, &interest) != 0)
        return FAIL_ERRNO(error, "cannot watch an RDMA channel");
    return 0;
}

/* Asks for an event on the completion channel at the next completion. */
static int arm_completion_queue(struct endpoint *endpoint, struct muster_error *error)
{
    errno = ibv_req_notify_cq(endpoint->queues->queue, 0);
    return errno ? fail_on_device("ibv_req_notify_cq", error) : 0;
}

int endpoint_make_queues(struct endpoint *endpoint, struct ibv_context *device,
                         struct ibv_qp_init_attr *attributes, struct muster_error *error)
{
    /* Each queue has one more slot, for the greeting. */
    uint32_t send_slots = MESSAGE_SLOTS * (endpoint->role->writes_per_message + 1) + 1;
    TRY(queues_new(device, send_slots, MESSAGE_SLOTS + 1, &endpoint->queues, attributes, error));
    TRY(endpoint_watch_descriptor(endpoint, endpoint->queues->completions->fd, error));
    TRY(arm_completion_queue(endpoint, error));
    endpoint->messages = map_for_nic(sizeof *endpoint->messages);
    if (!endpoint->messages)
        return FAIL_MEMORY(error);
    /* The function, since the macro may call one that older libraries lack. */
    endpoint->messages_region = (ibv_reg_mr)(endpoint->queues->domain, endpoint->messages,
                                             sizeof *endpoint->messages, IBV_ACCESS_LOCAL_WRITE);
    return endpoint->messages_region ? 0 : fail_to_create("commit messages", error);
}

int endpoint_take_queue_pair(struct endpoint *endpoint, struct ibv_qp *pair,
                             struct muster_error *error)
{
    if (!pair)
        return fail_to_create("a queue pair", error);
    endpoint->queues->pair = pair;
    endpoint->watch = (struct device_watch){.queue_pair = pair,
                                            .port = (int)endpoint->own.address.port.number,
                                            .epoll = endpoint->link.fd,
                                            .wake = endpoint->wake};
    return device_watch_start(&endpoint->watch, error);
}

struct ibv_mr *endpoint_register(struct endpoint *endpoint, void *memory, size_t size,
                                 unsigned access)
{
    /* The flag is optional: a kernel or a NIC that does not know it registers without it. */
    return ibv_reg_mr_iova2(endpoint->queues->domain, memory, size, (uintptr_t)memory,
                            access | IBV_ACCESS_RELAXED_ORDERING);
}

int endpoint_register_data(struct endpoint *endpoint, void *memory, size_t size, size_t min_size,
                           unsigned access, struct muster_error *error)
{
    for (;; size /= 2) {
        endpoint->data_region = endpoint_register(endpoint, memory, size, access);
        if (endpoint->data_region)
            return 0;
        if (errno != ENOMEM || size <= min_size)
            return fail_to_create("an RDMA buffer", error);
    }
}

/* The part of the message buffers that the work request of that id sends or receives. */
static struct ibv_sge message_piece(const struct endpoint *endpoint, uint64_t id)
{
    struct message_buffers *buffers = endpoint->messages;
    struct ibv_sge piece = {.lkey = endpoint->messages_region->lkey};
    if (id >= GREETING_RECEIVE) {
        piece.length = sizeof(struct greeting);
        piece.addr = (uintptr_t)(id == GREETING_SEND ? &buffers->greeting_sent
                                                     : &buffers->greeting_received);
    } else {
        piece.length = sizeof(struct control_message);
        piece.addr = (uintptr_t)(id >= FIRST_SEND ? &buffers->sent[id - FIRST_SEND]
                                                  : &buffers->received[id]);
    }
    return piece;
}

static int post_receive(struct endpoint *endpoint, uint64_t id, struct muster_error *error)
{
    struct ibv_sge piece = message_piece(endpoint, id);
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;
    errno = ibv_post_recv(endpoint->queues->pair, &request, &refused);
    return errno ? fail_on_device("ibv_post_recv", error) : 0;
}

int endpoint_post_receives(struct endpoint *endpoint, struct muster_error *error)
{
    TRY(post_receive(endpoint, GREETING_RECEIVE, error));
    for (uint64_t slot = 0; slot < MESSAGE_SLOTS; slot++)
        TRY(post_receive(endpoint, slot, error));
    return 0;
}

/* Posts the writes, and after them the SEND of that id. */
static int post_send(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                     uint64_t id, struct muster_error *error)
{
    struct ibv_sge piece = message_piece(endpoint, id);
    struct ibv_send_wr send = {.wr_id = id,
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
    errno = ibv_post_send(endpoint->queues->pair, first, &refused);
    return errno ? fail_on_device("ibv_post_send", error) : 0;
}

int endpoint_greet(struct endpoint *endpoint, struct window_grant window,
                   struct muster_error *error)
{
    endpoint->messages->greeting_sent =
        (struct greeting){window, endpoint->ticket, endpoint->own.address.port};
    return post_send(endpoint, NULL, 0, GREETING_SEND, error);
}

int endpoint_post(struct endpoint *endpoint, struct ibv_send_wr *writes, size_t write_count,
                  struct control_message message, struct muster_error *error)
{
    uint64_t slot = endpoint->messages_posted++ % MESSAGE_SLOTS;
    endpoint->messages->sent[slot] = message;
    return post_send(endpoint, writes, write_count, FIRST_SEND + slot, error);
}

static int handle_greeting(struct endpoint *endpoint, size_t size, struct muster_error *error)
{
    struct greeting greeting = endpoint->messages->greeting_received;
    if (size != sizeof greeting || !nonce_equal(&greeting.ticket, &endpoint->ticket))
        return FAIL(error, MUSTER_E_DISCONNECTED, "what answered does not have the link's ticket");
    endpoint->link.peer_port = port_identity_text(&greeting.port);
    endpoint->link.path_unproved = false;
    return endpoint->role->on_greeting(endpoint, &greeting.window, error);
}

/* Handles one work completion, by passing the message that was sent or received to the endpoint's
 * role. A receive is posted again first. Fails, which ends the connection, if the work failed or
 * the message is malformed. */
static int handle_completion(struct endpoint *endpoint, const struct ibv_wc *completion,
                             struct muster_error *error)
{
    uint64_t id = completion->wr_id;
    if (completion->status != IBV_WC_SUCCESS) {
        device_watch_read_events(&endpoint->watch); /* one may tell the cause */
        const char *cause = endpoint->watch.failure;
        return FAIL(error, MUSTER_E_DISCONNECTED, "%s: %s (status %d, vendor code 0x%x)",
                    cause ? cause : "the queue pair failed", ibv_wc_status_str(completion->status),
                    (int)completion->status, completion->vendor_err);
    }
    if (id == GREETING_RECEIVE)
        return handle_greeting(endpoint, completion->byte_len, error);
    if (id == GREETING_SEND) {
        endpoint->link.path_unproved = false; /* the peer's NIC has acknowledged it */
        return 0;
    }
    if (id >= FIRST_SEND) {
        struct control_message sent = endpoint->messages->sent[id - FIRST_SEND];
        endpoint->messages_completed++;
        return endpoint->role->on_sent(endpoint, &sent, error);
    }
    struct control_message message = endpoint->messages->received[id];
    if (completion->byte_len != sizeof message)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed commit or credit");
    TRY(post_receive(endpoint, id, error));
    return endpoint->role->on_message(endpoint, &message, error);
}

/* Handles all that is in the completion queue, and arms the queue again. */
static int handle_completions(struct endpoint *endpoint, struct muster_error *error)
{
    struct ibv_cq *queue;
    void *context;
    /* A notification fires once, so arm again and only then poll: nothing falls between. */
    if (ibv_get_cq_event(endpoint->queues->completions, &queue, &context) == 0) {
        ibv_ack_cq_events(queue, 1);
        TRY(arm_completion_queue(endpoint, error));
    }
    struct ibv_wc completions[MESSAGE_SLOTS];
    for (int count = MESSAGE_SLOTS; count == MESSAGE_SLOTS;) {
        count = ibv_poll_cq(endpoint->queues->queue, MESSAGE_SLOTS, completions);
        if (count < 0)
            return FAIL(error, MUSTER_E_DISCONNECTED, "the completion queue failed");
        for (int i = 0; i < count; i++)
            TRY(handle_completion(endpoint, &completions[i], error));
    }
    return 0;
}

int endpoint_progress(struct endpoint *endpoint, struct muster_error *error)
{
    if (!endpoint->queues)
        return 0;
    if (endpoint->is_connecting) {
        bool is_connected;
        TRY(queues_check_connected(endpoint->queues, &is_connected, error));
        endpoint->is_connecting = !is_connected;
        if (is_connected)
            TRY(endpoint->role->on_connected(endpoint, error));
    }
    if (endpoint->watch.is_reader)
        device_watch_read_events(&endpoint->watch);
    const char *failure = endpoint->watch.failure;
    if (failure)
        return FAIL(error, MUSTER_E_DISCONNECTED, "%s", failure);
    return endpoint->is_connecting ? 0 : handle_completions(endpoint, error);
}

void endpoint_forget(struct endpoint *endpoint)
{
    if (endpoint->queues && endpoint->queues->completions)
        close(endpoint->queues->completions->fd);
    if (endpoint->wake >= 0)
        close(endpoint->wake);
    close(endpoint->link.fd);
}

static void deregister(struct ibv_mr **region)
{
    if (*region)
        ibv_dereg_mr(*region);
    *region = NULL;
}

static void unmap(void *mapping, size_t size)
{
    if (mapping)
        munmap(mapping, size);
}

void endpoint_release_queues(struct endpoint *endpoint)
{
    device_watch_stop(&endpoint->watch);
    /* The queue pair goes first, which stops the peer's writes. One that is still connecting has
     * had no greeting, so it has no window. */
    if (endpoint->queues)
        queues_destroy_pair(endpoint->queues);
    for (size_t slot = 0; slot < MAX_DEVICE_RINGS; slot++)
        deregister(&endpoint->device_regions[slot]);
    deregister(&endpoint->data_region);
    deregister(&endpoint->probe_region);
    deregister(&endpoint->messages_region);
    queues_free(endpoint->queues);
    unmap(endpoint->window, endpoint->window_size);
    unmap(endpoint->probe_page, GPU_PROBE_BYTES);
    unmap(endpoint->messages, sizeof *endpoint->messages);
    if (endpoint->wake >= 0)
        close(endpoint->wake);
    endpoint->queues = NULL;
    endpoint->window = NULL;
    endpoint->probe_page = NULL;
    endpoint->messages = NULL;
    endpoint->wake = -1;
}
