#include "common/transport/verbs/queues.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/transport/verbs/address.h"

enum {
    /* Each lasts about a second at most. This bounds what a worker can start by asking for links.
     */
    MAX_CONNECTING_THREADS = 1024,
};

static atomic_int connecting_threads;

int fail_to_create(const char *what, struct muster_error *error)
{
    if (errno == ENOMEM || errno == EPERM)
        return FAIL(error, MUSTER_E_NO_MEMORY,
                    "cannot pin memory for %s; raise the locked-memory limit (ulimit -l)", what);
    int status = fail_on_device(what, error);
    error_prefix(error, "cannot create ");
    return status;
}

int queues_new(struct ibv_context *device, uint32_t send_slots, uint32_t receive_slots,
               struct queues **out, struct ibv_qp_init_attr *attributes, struct muster_error *error)
{
    struct queues *queues = *out = calloc(1, sizeof *queues);
    if (!queues)
        return FAIL_MEMORY(error);
    pthread_mutex_init(&queues->lock, NULL);
    queues->domain = ibv_alloc_pd(device);
    if (!queues->domain)
        return fail_on_device("cannot create a protection domain", error);
    queues->completions = ibv_create_comp_channel(device);
    if (!queues->completions)
        return fail_on_device("cannot create a completion channel", error);
    /* Room for every request: when a queue pair fails, even the unsignalled ones complete. */
    queues->queue =
        ibv_create_cq(device, (int)(send_slots + receive_slots), NULL, queues->completions, 0);
    if (!queues->queue)
        return fail_to_create("a completion queue", error);
    *attributes = (struct ibv_qp_init_attr){
        .send_cq = queues->queue,
        .recv_cq = queues->queue,
        .cap = {.max_send_wr = send_slots,
                .max_recv_wr = receive_slots,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    return 0;
}

static void destroy_queues(struct queues *queues)
{
    if (queues->pair)
        ibv_destroy_qp(queues->pair);
    if (queues->queue)
        ibv_destroy_cq(queues->queue);
    if (queues->completions)
        ibv_destroy_comp_channel(queues->completions);
    if (queues->domain)
        ibv_dealloc_pd(queues->domain);
    pthread_mutex_destroy(&queues->lock);
    free(queues);
}

static void *connect_queue_pair(void *argument)
{
    struct queues *queues = argument;
    struct ibv_qp_attr attributes = queues->attributes;
    attributes.qp_state = IBV_QPS_RTR;
    int cause = ibv_modify_qp(queues->pair, &attributes, ATTRIBUTES_FOR_RTR);
    attributes.qp_state = IBV_QPS_RTS;
    if (!cause)
        cause = ibv_modify_qp(queues->pair, &attributes, ATTRIBUTES_FOR_RTS);

    pthread_mutex_lock(&queues->lock);
    queues->is_connecting = false;
    queues->connect_errno = cause;
    bool is_abandoned = queues->is_abandoned;
    if (!is_abandoned)
        eventfd_write(queues->wake, 1);
    pthread_mutex_unlock(&queues->lock);
    if (is_abandoned)
        destroy_queues(queues);
    connecting_threads--;
    return NULL;
}

int queues_start_connecting(struct queues *queues, const struct ibv_qp_attr *attributes, int wake,
                            struct muster_error *error)
{
    if (connecting_threads >= MAX_CONNECTING_THREADS)
        return FAIL(error, MUSTER_E_DISCONNECTED, "%d queue pairs are already waiting for a peer",
                    MAX_CONNECTING_THREADS);
    queues->attributes = *attributes;
    queues->wake = wake;
    queues->is_connecting = true;
    pthread_t thread;
    if (pthread_create(&thread, NULL, connect_queue_pair, queues) != 0) {
        queues->is_connecting = false;
        return FAIL_START(error, "cannot start a thread to connect a queue pair");
    }
    connecting_threads++;
    pthread_detach(thread);
    return 0;
}

int queues_check_connected(struct queues *queues, bool *is_connected, struct muster_error *error)
{
    pthread_mutex_lock(&queues->lock);
    *is_connected = !queues->is_connecting;
    int cause = queues->connect_errno;
    pthread_mutex_unlock(&queues->lock);
    if (!*is_connected)
        return 0;
    eventfd_t signals;
    eventfd_read(queues->wake, &signals);
    errno = cause;
    return cause ? fail_on_device("cannot reach the peer's port", error) : 0;
}

void queues_destroy_pair(struct queues *queues)
{
    pthread_mutex_lock(&queues->lock);
    if (queues->pair && !queues->is_connecting) {
        ibv_destroy_qp(queues->pair);
        queues->pair = NULL;
    }
    pthread_mutex_unlock(&queues->lock);
}

void queues_free(struct queues *queues)
{
    if (!queues)
        return;
    pthread_mutex_lock(&queues->lock);
    bool is_abandoned = queues->is_abandoned = queues->is_connecting;
    if (is_abandoned) {
        /* The aggregator counts a link's descriptors as free once it is closed. */
        close(queues->completions->fd);
        queues->completions->fd = -1;
    }
    pthread_mutex_unlock(&queues->lock);
    if (!is_abandoned)
        destroy_queues(queues);
}
