#include "server/runtime/service.h"

#include <event2/listener.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/compute/budget.h"
#include "common/net/tls_library.h"
#include "common/transport/port_cache.h"
#include "server/base/hash.h"
#include "server/base/log.h"
#include "server/job/tick.h"
#include "server/journal/sync.h"
#include "server/recovery/recovery.h"
#include "server/runtime/admin_server/admin_server.h"
#include "server/runtime/directory.h"
#include "server/runtime/listening.h"
#include "server/runtime/loop.h"
#include "server/runtime/process_limits.h"

#define MAX_PINNED_BYTES GIB

/* A few threads copy faster than a network delivers. */
enum { MAX_LOOPS = 8, MIN_POOL_THREADS = 2, ACCEPT_PAUSE_MS = 100, MAX_NEW_SOCKETS = 256 };

/* An ingest thread takes four descriptors, so they get an eighth of the limit at most. */
enum { DESCRIPTORS_FOR_EACH_LOOP = 32 };
enum { UCX_DESCRIPTORS_FOR_EACH_LOOP = 6 };

/* How old a list of RDMA ports may be. Each link checks its own port anew. */
enum { PORT_LIST_MS = 200 };

struct service {
    struct aggregator aggregator;
    struct rdma_settings rdma;
    struct directory directory;
    struct journal journal;
    struct event *sync_timer; /* for SYNC_PERIODIC */
    struct admin_server *admin_server;
    struct secret_watch *secret_watch; /* or NULL */
    struct event_base *base;
    struct evconnlistener *listeners[MAX_ADDRESSES];
    size_t listener_count;
    struct event *accept_again;
    struct event *has_new_sockets;
    int new_sockets[MAX_NEW_SOCKETS];
    size_t new_socket_count;
    struct pending_logins logins;
    struct alarm ticker;
    struct loop *loops[MAX_LOOPS];
    size_t loop_count;
    size_t accepted;
    char address[ADDRESS_TEXT_BYTES];
};

/* How many threads to start for one kind of work: one for each core, but at most an eighth of the
 * limit on threads, which the ranks may share. */
static size_t default_thread_count(void)
{
    uint64_t cores = process_core_limit("");
    uint64_t share = process_thread_limit("") / 8;
    return MAX(MIN(cores, share), 1);
}

/* Fails under a limit on open files that leaves no room to start, since libevent would exit. */
static int check_descriptor_limit(struct muster_error *error)
{
    uint64_t limit = process_descriptor_limit();
    if (limit >= MIN_DESCRIPTORS)
        return 0;
    return FAIL(error, MUSTER_E_SYSTEM,
                "an aggregator needs %d open files, and the hard limit is %" PRIu64
                "; raise `ulimit -Hn`",
                MIN_DESCRIPTORS, limit);
}

/* How many descriptors workers may take, of those that are left once the service has started. Some
 * are kept for readers and the disk, and for what UCX opens later in each ingest thread. */
static size_t choose_descriptor_budget(const struct service *service)
{
    int lowest_free = fcntl(evconnlistener_get_fd(service->listeners[0]), F_DUPFD_CLOEXEC, 0);
    if (lowest_free < 0)
        return WORKER_DESCRIPTORS;
    close(lowest_free);
    uint64_t kept = (uint64_t)lowest_free + SPARE_DESCRIPTORS;
    if (service->aggregator.transports.ucx_over_tcp)
        kept += service->loop_count * UCX_DESCRIPTORS_FOR_EACH_LOOP;
    return MAX(process_descriptor_limit(), kept + WORKER_DESCRIPTORS) - kept;
}

/* How many bytes the data links' receive buffers may pin together: half of RLIMIT_MEMLOCK, up to
 * MAX_PINNED_BYTES. The other half is left for RDMA queues, which are pinned too. */
static size_t pinned_budget(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return MIN(limit.rlim_cur / 2, MAX_PINNED_BYTES);
}

/* Does the aggregator's timed work, such as ending leases, and sets the alarm for the next time. */
static void on_tick(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct service *service = context;
    alarm_set(&service->ticker, aggregator_tick(&service->aggregator, clock_ms()));
}

/* Gives the new connections to the ingest threads in turn, once the secrets are up to date. So one
 * reading of the secret file serves all the connections that came together. */
static void on_new_sockets(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct service *service = context;
    secret_watch_catch_up(service->secret_watch);
    for (size_t i = 0; i < service->new_socket_count; i++)
        loop_adopt(service->loops[service->accepted++ % service->loop_count],
                   service->new_sockets[i]);
    service->new_socket_count = 0;
}

/* Stops accepting connections, until on_accept_again. */
static void pause_accepting(struct service *service)
{
    for (size_t i = 0; i < service->listener_count; i++)
        evconnlistener_disable(service->listeners[i]);
    timer_start(service->accept_again, ACCEPT_PAUSE_MS);
}

/* Stops accepting connections for a moment, if too many have yet to log in. */
static void pause_accepting_if_full(struct service *service)
{
    if (pending_logins_check_full(&service->logins, service->new_socket_count, clock_ms()))
        pause_accepting(service);
}

/* Keeps a new connection for on_new_sockets, which runs when no more are waiting. */
static void on_accept(struct evconnlistener *listener, evutil_socket_t socket,
                      struct sockaddr *peer, int peer_size, void *context)
{
    (void)listener, (void)peer, (void)peer_size;
    struct service *service = context;
    socket_tune(socket);
    service->new_sockets[service->new_socket_count++] = socket;
    if (service->new_socket_count == MAX_NEW_SOCKETS)
        on_new_sockets(-1, 0, service);
    else
        event_active(service->has_new_sockets, 0, 0);
    pause_accepting_if_full(service);
}

/* Logs a failed accept, and pauses for a moment. Out of descriptors, the listener stays ready,
 * and trying again at once would spin. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)listener;
    log_accept_failure("a connection");
    pause_accepting(context);
}

/* Enables the listeners again after pause_accepting, unless there is still no room. */
static void on_accept_again(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct service *service = context;
    for (size_t i = 0; i < service->listener_count; i++)
        evconnlistener_enable(service->listeners[i]);
    pause_accepting_if_full(service);
}

/* Listens for workers on the addresses of --listen, and has the main loop accept their
 * connections. */
static int start_listening(struct service *service, const char *wanted, struct muster_error *error)
{
    pending_logins_init(&service->logins);
    int sockets[MAX_ADDRESSES];
    size_t count;
    TRY(listening_open(wanted, "--listen", sockets, &count, service->address, error));
    for (size_t i = 0; i < count; i++) {
        struct evconnlistener *listener =
            evconnlistener_new(service->base, on_accept, service,
                               LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, sockets[i]);
        if (!listener)
            return FAIL_MEMORY(error);
        evconnlistener_set_error_cb(listener, on_accept_error);
        service->listeners[service->listener_count++] = listener;
    }
    return 0;
}

/* Asks for the journal's periodic sync to disk. */
static void on_sync_timer(evutil_socket_t unused, short what, void *journal)
{
    (void)unused, (void)what;
    journal_request_sync(journal);
}

/* Starts a pool of one named thread, for slow calls to the disk. */
static int start_disk_thread(const char *name, struct pool **out, struct muster_error *error)
{
    *out = pool_new(1);
    if (!*out)
        return FAIL_START(error, "cannot start the thread %s", name);
    pool_name_threads(*out, name);
    return 0;
}

/* Sets up the data or spill directory and its threads, and any journal with its syncing. */
static int start_disk(struct service *service, const struct service_config *config,
                      struct muster_error *error)
{
    struct disk *disk = &service->directory.disk;
    if (config->data_dir)
        TRY(directory_for_journal(&service->directory, config->data_dir, config->lease_ms, error));
    else if (config->spill_dir)
        TRY(directory_for_spill(&service->directory, config->spill_dir, error));
    else
        TRY(directory_for_default_spill(&service->directory, config->embedded, error));
    TRY(start_disk_thread("muster-cleanup", &disk->cleanup_pool, error));
    if (!config->data_dir || config->sync_mode != SYNC_NEVER)
        TRY(start_disk_thread("muster-sync", &disk->sync_pool, error));
    if (!config->data_dir)
        return 0;
    journal_init(&service->journal, disk, config->sync_mode);
    service->aggregator.journal = &service->journal;
    if (config->sync_mode != SYNC_PERIODIC)
        return 0;
    service->sync_timer =
        event_new(service->base, -1, EV_PERSIST, on_sync_timer, &service->journal);
    if (!service->sync_timer)
        return FAIL_MEMORY(error);
    timer_start(service->sync_timer, config->sync_ms);
    return 0;
}

/* Starts the thread that answers admins. This comes before the recovery, so that a probe can tell a
 * long one from a hang. */
static int start_admin_server(struct service *service, const struct service_config *config,
                              struct muster_error *error)
{
    struct admin_server_config admin_server = {config->http, service->directory.path,
                                               config->memory, service->secret_watch};
    TRY(admin_server_start(&service->aggregator, &admin_server, &service->admin_server, error));
    service->aggregator.query_handler = admin_server_query_handler(service->admin_server);
    if (config->http)
        log_about(LOG_INFO, (struct log_topic){"http_listening"}, "monitoring is at http://%s/",
                  admin_server_http_address(service->admin_server));
    return 0;
}

/* Starts the disk, listeners, admin server and pool, recovers from any journal, and starts the
 * ingest threads. */
static int start_all_parts(struct service *service, const struct service_config *config,
                           struct muster_error *error)
{
    struct aggregator *aggregator = &service->aggregator;
    service->rdma = config->rdma;
    *aggregator = (struct aggregator){
        .lease_ms = config->lease_ms,
        .pinned_budget = pinned_budget(),
        .policy = config->policy,
        .transports = config->transports,
        .rdma = &service->rdma,
        .port_cache = port_cache_new(PORT_LIST_MS), /* it can do without */
        .embedded = config->embedded,
        .run_id = config->run_id,
        .disk = &service->directory.disk,
        .epoch_ms = clock_date_ms() - clock_ms(),
        .find_transport = transport_find,
        .random_bytes = random_bytes,
        .ticker = &service->ticker.waker,
    };
    TRY(check_descriptor_limit(error));
    TRY(tls_library_check(error));
    TRY(keyring_set(&aggregator->keyring, &config->secrets, error));
    TRY(aggregator_init(aggregator, error));
    uint64_t hash_seed;
    TRY(random_bytes(&hash_seed, sizeof hash_seed, error));
    hash_set_seed(hash_seed);
    budget_set_limit(config->memory);
    service->base = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (!service->base)
        return FAIL_ERRNO(error, "cannot make an event loop");
    TRY(start_disk(service, config, error));
    service->accept_again = evtimer_new(service->base, on_accept_again, service);
    service->has_new_sockets = event_new(service->base, -1, 0, on_new_sockets, service);
    if (!service->accept_again || !service->has_new_sockets ||
        !alarm_init(&service->ticker, service->base, on_tick, service))
        return FAIL_MEMORY(error);
    TRY(start_listening(service, config->listen, error));
    TRY(secret_watch_start(aggregator, &config->secret_file, &service->secret_watch, error));
    TRY(start_admin_server(service, config, error));

    size_t threads = default_thread_count();
    aggregator->pool = pool_new(config->threads ? config->threads : MAX(threads, MIN_POOL_THREADS));
    if (!aggregator->pool)
        return FAIL_START(error, "cannot start %s",
                          config->threads ? "as many threads as --threads asks for"
                                          : "the threads for metrics");
    if (aggregator->journal)
        TRY(aggregator_recover(aggregator, clock_ms(), error));
    aggregator_begin_leases(aggregator, clock_ms());
    size_t loops = MIN(threads, process_descriptor_limit() / DESCRIPTORS_FOR_EACH_LOOP);
    for (; service->loop_count < MIN(loops, MAX_LOOPS); service->loop_count++)
        TRY(loop_start(aggregator, &service->logins, &service->loops[service->loop_count], error));
    aggregator->descriptor_budget = choose_descriptor_budget(service);
    admin_server_set_readiness(service->admin_server, READY);
    return 0;
}

int service_start(const struct service_config *config, struct service **out,
                  struct muster_error *error)
{
    struct service *service = calloc(1, sizeof *service);
    if (!service)
        return FAIL_MEMORY(error);
    int status = start_all_parts(service, config, error);
    if (status != 0) {
        service_close(service);
        service_free(service);
        return status;
    }
    *out = service;
    return 0;
}

struct event_base *service_base(const struct service *service)
{
    return service->base;
}

const char *service_address(const struct service *service)
{
    return service->address;
}

const char *service_http_address(const struct service *service)
{
    return admin_server_http_address(service->admin_server);
}

bool service_is_needed(struct service *service, struct buffer *why)
{
    return aggregator_is_needed(&service->aggregator, why);
}

bool service_is_scoring(struct service *service, struct buffer *why)
{
    return aggregator_is_scoring(&service->aggregator, why);
}

void service_end_block(struct service *service, uint32_t pid)
{
    aggregator_end_block(&service->aggregator, pid);
}

bool service_drain(struct service *service)
{
    admin_server_set_readiness(service->admin_server, DRAINING);
    return aggregator_drain(&service->aggregator);
}

/* Ends the disk's threads, syncs the journal a last time unless it is never synced, and closes the
 * directory. */
static void stop_disk(struct service *service)
{
    struct journal *journal = service->aggregator.journal;
    if (service->sync_timer)
        event_free(service->sync_timer);
    pool_free(service->directory.disk.cleanup_pool);
    pool_free(service->directory.disk.sync_pool);
    if (journal_syncs(journal))
        journal_sync(journal);
    if (journal)
        journal_free(journal);
    directory_close(&service->directory);
}

void service_close(struct service *service)
{
    for (size_t i = 0; i < service->listener_count; i++)
        evconnlistener_free(service->listeners[i]);
    while (service->new_socket_count)
        close(service->new_sockets[--service->new_socket_count]);
    for (size_t i = 0; i < service->loop_count; i++)
        loop_stop(service->loops[i]);
    struct journal *journal = service->aggregator.journal;
    if (journal_syncs(journal)) {
        journal->is_stopping = true;
        pool_stop(service->directory.disk.sync_pool);
        journal_sync(journal);
    }
}

void service_free(struct service *service)
{
    admin_server_stop(service->admin_server);
    secret_watch_stop(service->secret_watch);
    pool_free(service->aggregator.pool);
    pool_stop(service->directory.disk.sync_pool);
    pool_stop(service->directory.disk.cleanup_pool);
    aggregator_free(&service->aggregator);
    port_cache_free(service->aggregator.port_cache);
    stop_disk(service);
    alarm_free(&service->ticker);
    if (service->accept_again)
        event_free(service->accept_again);
    if (service->has_new_sockets)
        event_free(service->has_new_sockets);
    if (service->base)
        event_base_free(service->base);
    free(service);
}
