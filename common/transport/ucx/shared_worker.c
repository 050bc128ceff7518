#include "common/transport/ucx/shared_worker.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/transport/ucx/context.h"
#include "common/transport/ucx/stream.h"

enum {
    ROUNDS_PER_DRIVE = 64, /* before the thread's other work gets a turn */
    CLOSE_MS = 100
};

TAILQ_HEAD(spokes, spoke);

struct hub {
    LIST_ENTRY(hub) siblings;
    pthread_t thread;
    bool shared;
    struct ucx_devices devices;
    struct ucx_worker worker;
    struct address address; /* that it listens on */
    ucp_listener_h listener;
    struct spokes open;
    struct spokes closed;
};

/* The lock guards only the list. A hub's links are all used by one thread at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, hub) shared_hubs;
static bool forked_while_in_use;

static struct hub *hub_of(const struct spoke *spoke)
{
    return CONTAINER_OF(spoke->worker, struct hub, worker);
}

uint16_t hub_port(const struct spoke *spoke)
{
    return address_port(&hub_of(spoke)->address);
}

/* A request to connect has room for half of the ticket. Every piece then shows all of it. */
static uint64_t client_id_of(const struct spoke *spoke)
{
    uint64_t id;
    memcpy(&id, &spoke->ticket, sizeof id);
    return id;
}

static void on_connect(ucp_conn_request_h request, void *context)
{
    struct hub *hub = context;
    ucp_conn_request_attr_t about = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    bool is_known = ucp_conn_request_query(request, &about) == UCS_OK;
    struct spoke *spoke = is_known ? TAILQ_FIRST(&hub->open) : NULL;
    while (spoke && (spoke->endpoint || client_id_of(spoke) != about.client_id))
        spoke = TAILQ_NEXT(spoke, siblings);
    if (spoke)
        spoke_connect(spoke, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                               .conn_request = request});
    else
        ucp_listener_reject(hub->listener, request);
}

/* What has no ticket of ours is dropped. A rendezvous has to be told so, or it would succeed. */
static ucs_status_t on_message(void *context, const void *header_bytes, size_t header_size,
                               void *data, size_t size, const ucp_am_recv_param_t *how)
{
    struct hub *hub = context;
    struct piece_header header;
    struct spoke *spoke = NULL;
    if (header_size == sizeof header) {
        memcpy(&header, header_bytes, sizeof header);
        spoke = TAILQ_FIRST(&hub->open);
        while (spoke && !nonce_equal(&spoke->ticket, &header.ticket))
            spoke = TAILQ_NEXT(spoke, siblings);
    }
    if (spoke) {
        spoke_wake(spoke);
        if (spoke->role->on_piece(spoke, header.number, data, size, how->recv_attr))
            return UCS_INPROGRESS;
    }
    return how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV ? UCS_ERR_REJECTED : UCS_OK;
}

/* A listener, and not an exchange of worker addresses: with those, any peer can make an endpoint
 * here, and UCX 1.13 aborts if that peer goes away half-way through. */
static ucs_status_t start_listening(struct hub *hub)
{
    address_set_port(&hub->address, 0);
    const ucp_listener_params_t parameters = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {(struct sockaddr *)&hub->address.storage, hub->address.size},
        .conn_handler = {on_connect, hub},
    };
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status = ucp_listener_create(hub->worker.handle, &parameters, &hub->listener);
    if (status == UCS_OK)
        status = ucp_listener_query(hub->listener, &bound);
    hub->address.storage = bound.sockaddr;
    return status;
}

static int start(struct hub *hub, uint64_t client_id, struct muster_error *error)
{
    TRY(context_open(&hub->devices, &hub->worker.context, error));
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
        .arg = hub,
    };
    ucs_status_t status = ucp_worker_create(hub->worker.context, &parameters, &hub->worker.handle);
    if (status == UCS_OK && hub->shared)
        status = ucp_worker_set_am_recv_handler(hub->worker.handle, &handler);
    if (status == UCS_OK)
        status = ucp_worker_get_efd(hub->worker.handle, &hub->worker.fd);
    if (status == UCS_OK && hub->shared)
        status = start_listening(hub);
    return status == UCS_OK ? 0 : FAIL_UCX(error, status, "cannot start a UCX worker");
}

static void free_closed_spokes(struct hub *hub, bool even_if_busy)
{
    for (struct spoke *spoke = TAILQ_FIRST(&hub->closed), *next; spoke; spoke = next) {
        next = TAILQ_NEXT(spoke, siblings);
        if (spoke->operations == 0 || even_if_busy) {
            TAILQ_REMOVE(&hub->closed, spoke, siblings);
            spoke_free(spoke);
        }
    }
}

/* A forced close needs nothing from the peer, so it takes only a few rounds. */
static void hub_free(struct hub *hub)
{
    for (int64_t until = clock_ms() + CLOSE_MS; !TAILQ_EMPTY(&hub->closed) && clock_ms() < until;) {
        ucp_worker_progress(hub->worker.handle);
        free_closed_spokes(hub, false);
    }
    if (hub->listener)
        ucp_listener_destroy(hub->listener);
    if (hub->worker.handle)
        ucp_worker_destroy(hub->worker.handle);
    free_closed_spokes(hub, true);
    if (hub->worker.context)
        ucp_cleanup(hub->worker.context);
    free(hub);
}

static int hub_new(const struct spoke *first, const struct address *address,
                   const struct ucx_devices *devices, struct hub **out, struct muster_error *error)
{
    bool shared = first->role->on_piece != NULL;
    struct hub *hub = malloc(sizeof *hub);
    if (!hub)
        return FAIL_MEMORY(error);
    *hub = (struct hub){
        .thread = pthread_self(), .shared = shared, .devices = *devices, .address = *address};
    TAILQ_INIT(&hub->open);
    TAILQ_INIT(&hub->closed);
    int status = start(hub, client_id_of(first), error);
    if (status != 0) {
        hub_free(hub);
        return status;
    }
    if (shared) {
        pthread_mutex_lock(&lock);
        LIST_INSERT_HEAD(&shared_hubs, hub, siblings);
        pthread_mutex_unlock(&lock);
    }
    *out = hub;
    return 0;
}

static struct hub *find_shared(const struct address *address)
{
    pthread_mutex_lock(&lock);
    struct hub *hub = LIST_FIRST(&shared_hubs);
    while (hub && !(pthread_equal(hub->thread, pthread_self()) &&
                    address_same_host(&hub->address, address)))
        hub = LIST_NEXT(hub, siblings);
    pthread_mutex_unlock(&lock);
    return hub;
}

static int hub_join(struct spoke *spoke, int control, const struct ucx_devices *devices,
                    struct muster_error *error)
{
    struct address own;
    TRY(socket_address(control, false, &own, error));
    struct hub *hub = spoke->role->on_piece ? find_shared(&own) : NULL;
    if (!hub)
        TRY(hub_new(spoke, &own, devices, &hub, error));
    spoke->worker = &hub->worker;
    TAILQ_INSERT_TAIL(&hub->open, spoke, siblings);
    spoke_wake(spoke);
    return 0;
}

int hub_new_link(size_t size, const struct spoke_role *role, const struct link_terms *terms,
                 const struct ucx_devices *devices, struct spoke **out, struct muster_error *error)
{
    struct spoke *spoke;
    TRY(spoke_new(size, role, terms, &spoke, error));
    int status = hub_join(spoke, terms->control, devices, error);
    if (status == 0)
        *out = spoke;
    else
        spoke_free(spoke);
    return status;
}

/* A Muster worker's link is alone on its UCX worker, so UCX cannot read the ring after this. The
 * aggregator's window may outlast its link by a few rounds, but nothing reads it. */
void hub_close_link(struct link *link)
{
    struct spoke *spoke = spoke_of(link);
    struct hub *hub = hub_of(spoke);
    spoke_disconnect(spoke);
    TAILQ_REMOVE(&hub->open, spoke, siblings);
    TAILQ_INSERT_TAIL(&hub->closed, spoke, siblings);
    if (!TAILQ_EMPTY(&hub->open)) {
        spoke_wake(TAILQ_FIRST(&hub->open)); /* which may have just become the driver */
        return;
    }
    if (hub->shared) {
        pthread_mutex_lock(&lock);
        LIST_REMOVE(hub, siblings);
        pthread_mutex_unlock(&lock);
    }
    hub_free(hub);
}

/* Returns whether UCX has nothing more to do, and will make the descriptor ready when it has. */
static bool run_until_armed(struct hub *hub, struct spoke *driver)
{
    for (int round = 0; round < ROUNDS_PER_DRIVE; round++) {
        driver->role->process_pieces(driver);
        if (ucp_worker_progress(hub->worker.handle) != 0)
            continue;
        ucs_status_t status = ucp_worker_arm(hub->worker.handle);
        if (status == UCS_ERR_BUSY)
            continue;
        if (status != UCS_OK)
            spoke_fail(driver, MUSTER_E_DISCONNECTED, ucs_status_string(status));
        return true;
    }
    return false;
}

static void hub_drive(struct spoke *spoke)
{
    struct hub *hub = hub_of(spoke);
    if (spoke != TAILQ_FIRST(&hub->open))
        return;
    spoke->link.fd = hub->worker.fd;
    hub->worker.signalled = true; /* no signal is needed while it runs */
    bool armed = run_until_armed(hub, spoke);
    hub->worker.signalled = false;
    if (!armed)
        ucx_worker_signal(&hub->worker);
    free_closed_spokes(hub, false);
}

int hub_progress_link(struct link *link, struct muster_error *error)
{
    struct spoke *spoke = spoke_of(link);
    eventfd_t wakeups;
    if (spoke->woken)
        eventfd_read(spoke->wake_fd, &wakeups);
    spoke->woken = false;
    hub_drive(spoke);
    spoke->role->process_pieces(spoke);
    return error_copy(error, &spoke->failure);
}

int hub_probe(struct muster_error *error)
{
    if (!forked_while_in_use)
        return 0;
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "this process was forked from one that was using UCX, whose thread it lacks; "
                "start it with spawn, or take another transport");
}

/* UCX has no call that closes its own sockets. The control connection shows a parent's death. */
void hub_forget_link(struct link *link)
{
    struct spoke *spoke = spoke_of(link);
    forked_while_in_use = true;
    close(spoke->wake_fd);
    close(spoke->worker->fd);
    link->fd = -1;
}
