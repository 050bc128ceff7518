#include "common/transport/ucx/shared_worker.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/transport/ucx/context.h"
#include "common/transport/ucx/event_thread.h"
#include "common/transport/ucx/stream.h"

enum {
    ROUNDS_PER_DRIVE = 64, /* before the thread's other work gets a turn */
    CLOSE_MS = 100
};

TAILQ_HEAD(ucx_links, ucx_link);

struct shared_worker {
    LIST_ENTRY(shared_worker) siblings;
    pthread_t thread;
    bool listens; /* it is the aggregator's */
    struct ucx_devices devices;
    struct ucx_worker worker;
    struct address address; /* that it listens on */
    ucp_listener_h listener;
    struct buffer unwanted; /* of ucp_conn_request_h, to be rejected */
    struct ucx_links open;
    struct ucx_links closed; /* and waiting for their operations to complete */
};

/* The lock guards only the list. A UCX worker's links are all used by one thread at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, shared_worker) listening_workers;
static bool forked_while_in_use;

/* The shared UCX worker that a link runs on. */
static struct shared_worker *shared_worker_of(const struct ucx_link *ucx)
{
    return CONTAINER_OF(ucx->worker, struct shared_worker, worker);
}

uint16_t shared_worker_port(const struct ucx_link *ucx)
{
    const struct shared_worker *shared = shared_worker_of(ucx);
    return shared->listener ? address_port(&shared->address) : 0;
}

int shared_worker_address(const struct ucx_link *ucx, void *out, size_t capacity, size_t *size,
                          struct muster_error *error)
{
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(ucx->worker->handle, &about);
    if (status != UCS_OK)
        return FAIL_UCX(error, status, "cannot get the UCX worker's address");
    *size = about.address_length;
    memcpy(out, about.address, MIN(*size, capacity));
    ucp_worker_release_address(ucx->worker->handle, about.address);
    if (*size > capacity)
        return FAIL(error, MUSTER_E_LIMIT,
                    "UCX's address takes %zu bytes, and the limit is %zu; name fewer ports in "
                    "UCX_NET_DEVICES",
                    *size, capacity);
    return 0;
}

/* The UCX client id that a link connects with: the first 64 bits of its secret 128-bit ticket,
 * which is all that fits. Every message then carries the whole ticket. */
static uint64_t client_id_of(const struct ucx_link *ucx)
{
    uint64_t id;
    memcpy(&id, &ucx->ticket, sizeof id);
    return id;
}

/* The UCX listener's callback: accepts a connection for the link that is waiting for that client
 * id, and queues any other to be rejected. */
static void on_connect(ucp_conn_request_h request, void *context)
{
    struct shared_worker *shared = context;
    ucp_conn_request_attr_t about = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    bool is_known = ucp_conn_request_query(request, &about) == UCS_OK;
    struct ucx_link *ucx = is_known ? TAILQ_FIRST(&shared->open) : NULL;
    while (ucx && (ucx->endpoint || client_id_of(ucx) != about.client_id))
        ucx = TAILQ_NEXT(ucx, siblings);
    if (ucx) {
        ucx_link_connect(ucx, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                                .conn_request = request});
    } else {
        buffer_append(&shared->unwanted, &request, sizeof(ucp_conn_request_h));
        shared->worker.closes_sockets = true;
    }
}

/* Rejects the unwanted connections of the shared_worker in `context`, and progresses its UCX worker
 * until that has no more sockets to close. Call with UCX's event thread paused. */
static void close_sockets(void *context)
{
    struct shared_worker *shared = context;
    while (shared->worker.closes_sockets) {
        shared->worker.closes_sockets = false;
        ucp_conn_request_h *requests = (ucp_conn_request_h *)shared->unwanted.data;
        for (size_t i = 0; i < shared->unwanted.size / sizeof(ucp_conn_request_h); i++)
            ucp_listener_reject(shared->listener, requests[i]);
        buffer_free(&shared->unwanted);
        ucp_worker_progress(shared->worker.handle);
    }
}

/* Progresses the UCX worker, and returns whether it had anything to do. */
static bool progress_ucx_worker(struct shared_worker *shared)
{
    bool had_work = !shared->worker.closes_sockets && ucp_worker_progress(shared->worker.handle);
    if (!shared->worker.closes_sockets)
        return had_work;
    with_ucx_event_thread_paused(close_sockets, shared);
    return true;
}

/* UCX's active-message callback: hands the message to the link whose secret ticket is in its
 * header, and wakes that link. Any other message is dropped. Returns UCS_INPROGRESS if the link
 * keeps the data. A dropped rendezvous has to be rejected, or its sender would see it succeed. */
static ucs_status_t on_message(void *context, const void *header_bytes, size_t header_size,
                               void *data, size_t size, const ucp_am_recv_param_t *how)
{
    struct shared_worker *shared = context;
    struct piece_header header;
    struct ucx_link *ucx = NULL;
    if (header_size == sizeof header) {
        memcpy(&header, header_bytes, sizeof header);
        ucx = TAILQ_FIRST(&shared->open);
        while (ucx && !nonce_equal(&ucx->ticket, &header.ticket))
            ucx = TAILQ_NEXT(ucx, siblings);
    }
    if (ucx) {
        ucx_link_wake(ucx);
        if (ucx->role->on_piece(ucx, header.number, data, size, how->recv_attr))
            return UCS_INPROGRESS;
    }
    return how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV ? UCS_ERR_REJECTED : UCS_OK;
}

/* Opens the UCX worker's listener, on a free port of its address. A link over TCP needs one: if it
 * connected by the UCX worker's address, UCX 1.13 would abort when a peer goes away half-way
 * through. A link over RDMA cannot use one, since UCX accepts a connection only on an interface on
 * which its TCP transport listens too. */
static ucs_status_t start_listening(struct shared_worker *shared)
{
    address_set_port(&shared->address, 0);
    const ucp_listener_params_t parameters = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {(struct sockaddr *)&shared->address.storage, shared->address.size},
        .conn_handler = {on_connect, shared},
    };
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status =
        ucp_listener_create(shared->worker.handle, &parameters, &shared->listener);
    if (status == UCS_OK)
        status = ucp_listener_query(shared->listener, &bound);
    shared->address.storage = bound.sockaddr;
    return status;
}

/* Creates the UCX context and worker and, on the aggregator, the message handler and any
 * listener. */
static int start_ucx_worker(struct shared_worker *shared, uint64_t client_id,
                            struct muster_error *error)
{
    TRY(context_open(&shared->devices, &shared->worker.context, error));
    if (shared->devices.efa) {
        shared->worker.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (shared->worker.fd < 0)
            return FAIL_ERRNO(error, "cannot create a timer");
        shared->worker.polled = true;
    }
    /* Serialized, because links are closed by another thread when the aggregator stops. */
    const ucp_worker_params_t parameters = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_CLIENT_ID,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
        .client_id = client_id,
    };
    const ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = ACTIVE_MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA,
        .cb = on_message,
        .arg = shared,
    };
    ucs_status_t status =
        ucp_worker_create(shared->worker.context, &parameters, &shared->worker.handle);
    if (status == UCS_OK && shared->listens)
        status = ucp_worker_set_am_recv_handler(shared->worker.handle, &handler);
    if (status == UCS_OK && !shared->worker.polled)
        status = ucp_worker_get_efd(shared->worker.handle, &shared->worker.fd);
    if (status == UCS_OK && shared->listens && !shared->devices.fabric)
        status = start_listening(shared);
    return status == UCS_OK ? 0 : FAIL_UCX(error, status, "cannot start a UCX worker");
}

/* Frees the closed links whose UCX operations have all completed, or with `even_if_busy` every
 * closed link. */
static void free_closed_links(struct shared_worker *shared, bool even_if_busy)
{
    for (struct ucx_link *ucx = TAILQ_FIRST(&shared->closed), *next; ucx; ucx = next) {
        next = TAILQ_NEXT(ucx, siblings);
        if (ucx->operations == 0 || even_if_busy) {
            TAILQ_REMOVE(&shared->closed, ucx, siblings);
            ucx_link_free(ucx);
        }
    }
}

/* Destroys the UCX listener and then the UCX worker of the shared_worker in `context`. Call with
 * UCX's event thread paused: a socket that the listener accepted stays open until the UCX worker is
 * destroyed, and a request on it in between makes UCX use the freed listener. */
static void destroy_listener_and_worker(void *context)
{
    struct shared_worker *shared = context;
    ucp_listener_destroy(shared->listener);
    ucp_worker_destroy(shared->worker.handle);
}

/* Frees a shared worker that has no open links, with its UCX worker, listener, context and closed
 * links. It first gives those links up to CLOSE_MS to complete: a forced close needs nothing from
 * the peer. */
static void shared_worker_free(struct shared_worker *shared)
{
    for (int64_t until = clock_ms() + CLOSE_MS;
         !TAILQ_EMPTY(&shared->closed) && clock_ms() < until;) {
        progress_ucx_worker(shared);
        free_closed_links(shared, false);
    }
    if (shared->listener)
        with_ucx_event_thread_paused(destroy_listener_and_worker, shared);
    else if (shared->worker.handle)
        ucp_worker_destroy(shared->worker.handle);
    free_closed_links(shared, true);
    if (shared->worker.context)
        ucp_cleanup(shared->worker.context);
    if (shared->worker.polled)
        close(shared->worker.fd);
    free(shared);
}

/* Starts a UCX worker on `devices`, for the link `first`. If that is an aggregator's link, the UCX
 * worker listens on `address`, and is recorded so that this thread's later links can share it. */
static int shared_worker_new(const struct ucx_link *first, const struct address *address,
                             const struct ucx_devices *devices, struct shared_worker **out,
                             struct muster_error *error)
{
    bool listens = first->role->on_piece != NULL;
    struct shared_worker *shared = malloc(sizeof *shared);
    if (!shared)
        return FAIL_MEMORY(error);
    *shared = (struct shared_worker){
        .thread = pthread_self(), .listens = listens, .devices = *devices, .address = *address};
    TAILQ_INIT(&shared->open);
    TAILQ_INIT(&shared->closed);
    lock_ucx_descriptors();
    int status = start_ucx_worker(shared, client_id_of(first), error);
    unlock_ucx_descriptors();
    if (status != 0) {
        shared_worker_free(shared);
        return status;
    }
    if (listens) {
        pthread_mutex_lock(&lock);
        LIST_INSERT_HEAD(&listening_workers, shared, siblings);
        pthread_mutex_unlock(&lock);
    }
    *out = shared;
    return 0;
}

/* The UCX worker that this thread already has on that host address and those devices, or NULL. */
static struct shared_worker *find_worker_of_thread(const struct address *address,
                                                   const struct ucx_devices *devices)
{
    pthread_mutex_lock(&lock);
    struct shared_worker *shared = LIST_FIRST(&listening_workers);
    while (shared && !(pthread_equal(shared->thread, pthread_self()) &&
                       address_same_host(&shared->address, address) &&
                       strcmp(shared->devices.names, devices->names) == 0))
        shared = LIST_NEXT(shared, siblings);
    pthread_mutex_unlock(&lock);
    return shared;
}

/* Puts a new link on a UCX worker, and makes its descriptor readable. On the aggregator it reuses
 * this thread's UCX worker for the local address of the socket `control`, if there is one.
 * Otherwise it starts one on `devices`. */
static int attach_link(struct ucx_link *ucx, int control, const struct ucx_devices *devices,
                       struct muster_error *error)
{
    struct address own;
    TRY(socket_address(control, false, &own, error));
    struct shared_worker *shared =
        ucx->role->on_piece ? find_worker_of_thread(&own, devices) : NULL;
    if (!shared)
        TRY(shared_worker_new(ucx, &own, devices, &shared, error));
    ucx->worker = &shared->worker;
    ucx->link.own_port = devices->only_port;
    TAILQ_INSERT_TAIL(&shared->open, ucx, siblings);
    ucx_link_wake(ucx);
    return 0;
}

int shared_worker_new_link(size_t size, const struct ucx_link_role *role,
                           const struct link_params *params, const struct ucx_devices *devices,
                           struct ucx_link **out, struct muster_error *error)
{
    struct ucx_link *ucx;
    TRY(ucx_link_new(size, role, params, &ucx, error));
    int status = attach_link(ucx, params->control, devices, error);
    if (status == 0)
        *out = ucx;
    else
        ucx_link_free(ucx);
    return status;
}

/* A Muster worker's link is alone on its UCX worker, so UCX cannot read the ring after this. The
 * aggregator's window may outlast its link by a few rounds, but nothing reads it. */
void shared_worker_close_link(struct link *link)
{
    struct ucx_link *ucx = ucx_link_of(link);
    struct shared_worker *shared = shared_worker_of(ucx);
    ucx_link_disconnect(ucx);
    TAILQ_REMOVE(&shared->open, ucx, siblings);
    TAILQ_INSERT_TAIL(&shared->closed, ucx, siblings);
    if (!TAILQ_EMPTY(&shared->open)) {
        ucx_link_wake(TAILQ_FIRST(&shared->open)); /* which may now have to drive the UCX worker */
        return;
    }
    if (shared->listens) {
        pthread_mutex_lock(&lock);
        LIST_REMOVE(shared, siblings);
        pthread_mutex_unlock(&lock);
    }
    shared_worker_free(shared);
}

/* Progresses the UCX worker, and the transfers of the link `driver`, until UCX is idle. It then
 * arms the UCX worker's descriptor for the next event or poll, or fails `driver` if it cannot, and
 * returns true. Returns false if there is still work after ROUNDS_PER_DRIVE rounds. */
static bool run_until_armed(struct shared_worker *shared, struct ucx_link *driver)
{
    for (int round = 0; round < ROUNDS_PER_DRIVE; round++) {
        driver->role->process_pieces(driver);
        if (progress_ucx_worker(shared)) {
            shared->worker.active_at = clock_ns();
            continue;
        }
        if (shared->worker.polled) {
            /* The aggregator cannot know when a piece is on its way. */
            ucx_worker_poll_later(&shared->worker, shared->listens || driver->operations > 0);
            return true;
        }
        ucs_status_t status = ucp_worker_arm(shared->worker.handle);
        if (status == UCS_ERR_BUSY)
            continue;
        if (status != UCS_OK)
            ucx_link_fail(driver, MUSTER_E_DISCONNECTED, ucs_status_string(status));
        return true;
    }
    return false;
}

/* Progresses a shared UCX worker on behalf of all its links, if this link is the first of them, and
 * else does nothing. The link takes the UCX worker's descriptor as its own, to be polled for
 * further events. Closed links whose operations have ended are freed. */
static void run_worker_if_first_link(struct ucx_link *ucx)
{
    struct shared_worker *shared = shared_worker_of(ucx);
    if (ucx != TAILQ_FIRST(&shared->open))
        return;
    ucx->link.fd = shared->worker.fd;
    shared->worker.signalled = true; /* no signal is needed while it runs */
    bool armed = run_until_armed(shared, ucx);
    shared->worker.signalled = false;
    if (!armed)
        ucx_worker_signal(&shared->worker);
    free_closed_links(shared, false);
}

int shared_worker_progress_link(struct link *link, struct muster_error *error)
{
    struct ucx_link *ucx = ucx_link_of(link);
    eventfd_t wakeups;
    if (ucx->woken)
        eventfd_read(ucx->wake_fd, &wakeups);
    ucx->woken = false;
    run_worker_if_first_link(ucx);
    ucx->role->process_pieces(ucx);
    return error_copy(error, &ucx->failure);
}

int shared_worker_probe(struct muster_error *error)
{
    if (!forked_while_in_use)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "this process was forked from one that was using UCX, whose thread it lacks; "
                "start it with spawn, or take another transport");
}

/* UCX has no call that closes its own sockets, so they stay open in the child. The aggregator still
 * sees the parent's death, on the control connection. */
void shared_worker_forget_link(struct link *link)
{
    struct ucx_link *ucx = ucx_link_of(link);
    forked_while_in_use = true;
    close(ucx->wake_fd);
    close(ucx->worker->fd);
    link->fd = -1;
}
