/* A link's queue pair, with a protection domain and a completion queue of its own, so that no
 * worker can reach or ruin another's. */
#ifndef COMMON_TRANSPORT_VERBS_QUEUES_H
#define COMMON_TRANSPORT_VERBS_QUEUES_H

#include <pthread.h>

#include "common/transport/verbs/device.h"

struct queues {
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    struct ibv_qp *pair;

    /* Shared with the thread of queues_start_connecting. */
    pthread_mutex_t lock;
    bool is_connecting;
    bool is_abandoned;
    int connect_errno;
    int wake;
    struct ibv_qp_attr attributes;
};

/* Makes all but the queue pair, and fills in the attributes with which to create that. `*out` is
 * set for queues_free even if it fails. */
int queues_new(struct ibv_context *device, uint32_t send_slots, uint32_t receive_slots,
               struct queues **out, struct ibv_qp_init_attr *attributes,
               struct muster_error *error);

/* Takes the queue pair from INIT to RTS on a thread, which then signals the eventfd `wake`. On RoCE
 * the kernel waits there for the peer's MAC address, for a second if it is out of reach. */
int queues_start_connecting(struct queues *queues, const struct ibv_qp_attr *attributes, int wake,
                            struct muster_error *error);

/* Says whether that has ended, and fails if it ended badly. */
int queues_check_connected(struct queues *queues, bool *is_connected, struct muster_error *error);

/* Destroys the queue pair, unless the thread still has it. */
void queues_destroy_pair(struct queues *queues);

/* Destroys them all, and accepts NULL. Their memory regions must be gone. It does not wait for the
 * thread, but leaves to it what that still uses, which includes no descriptor. */
void queues_free(struct queues *queues);

/* Reports errno for a verbs object that could not be made, naming the locked-memory limit if that
 * is the likely cause. */
int fail_to_create(const char *what, struct muster_error *error);

#endif
