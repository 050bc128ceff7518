/* The public calls on a worker: connect, stats, close. */
#include "worker/api/worker.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/standard_descriptors.h"
#include "common/transport/modules.h"
#include "worker/api/dataset.h"
#include "worker/api/process.h"
#include "worker/api/progress.h"

/* The client has its own, better-worded deadline for connecting; this only backs it up. */
enum { CONNECT_GRACE_MS = 15000 };

const char *muster_version(void)
{
    return MUSTER_VERSION;
}

/* Creates and maps the worker's ring. It is a sealed memfd, so that an aggregator on this host can
 * map it too. */
static int create_ring(muster_worker *worker, struct muster_error *error)
{
    struct ring *ring = &worker->shared.ring;
    size_t size = worker->config.options.ring_size;
    ring->file = memfd_create("muster-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (ring->file < 0 || ftruncate(ring->file, (off_t)size) != 0 ||
        fcntl(ring->file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return FAIL_ERRNO(error, "cannot create the ring");
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->file, 0);
    if (bytes == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot map a ring of %zu bytes", size);
    madvise(bytes, size, MADV_DONTFORK);
    ring->bytes = bytes;
    ring->size = worker->ring_mapped_size = size;
    return 0;
}

/* Allocates a worker that has its locks and nothing else. Returns NULL if there is no memory. */
static muster_worker *worker_new(void)
{
    muster_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->references = 1;
    shared_client_init(&worker->shared);
    return worker;
}

void worker_unreference(muster_worker *worker)
{
    if (atomic_fetch_sub(&worker->references, 1) > 1)
        return;
    process_remove_worker(worker);
    shared_client_destroy(&worker->shared);
    explicit_bzero(worker->config.token, sizeof worker->config.token);
    explicit_bzero(&worker->renewal, sizeof worker->renewal);
    free(worker);
}

void worker_stop_sending(muster_worker *worker)
{
    if (worker->has_progress_thread)
        pthread_join(worker->progress_thread, NULL);
    worker->has_progress_thread = false;
    struct ring *ring = &worker->shared.ring;
    pthread_mutex_lock(&worker->shared.lock);
    if (ring->bytes)
        munmap(ring->bytes, worker->ring_mapped_size);
    ring->bytes = NULL;
    if (ring->file >= 0)
        close(ring->file);
    ring->file = -1;
    struct staging *staging = worker->staging;
    worker->staging = NULL;
    pthread_mutex_unlock(&worker->shared.lock);
    if (staging)
        staging_close(staging);
}

/* Frees the connection, ring, GPU memory and datasets of a worker whose progress thread is ending
 * or never began, and drops the caller's reference. The struct stays while results refer to it, so
 * that their calls fail cleanly. */
static void release_worker_resources(muster_worker *worker)
{
    worker_stop_sending(worker);
    pthread_mutex_lock(&worker->shared.lock);
    client_free(&worker->shared.client);
    resolver_free(&worker->resolver);
    token_file_free(&worker->renewal.file);
    pthread_mutex_unlock(&worker->shared.lock);
    for (struct kept_text *next; worker->kept_texts; worker->kept_texts = next) {
        next = worker->kept_texts->next;
        free(worker->kept_texts);
    }
    datasets_free_all(worker);
    open_counts_free(&worker->open_counts);
    buffer_free(&worker->push_scratch);
    worker_unreference(worker);
}

/* Adds to a heartbeat's report how often and how long pushes have had to wait, and how GPU data is
 * being sent. The client calls it with the shared client's `lock` held. */
static void add_worker_stats_to_report(struct client *client, struct worker_report *report)
{
    const muster_worker *worker = CONTAINER_OF(client, muster_worker, shared.client);
    struct gpu_report gpu = {0};
    if (worker->staging)
        staging_describe(worker->staging, &gpu);
    report->gpu_path = gpu.path;
    report->gpu_notes = gpu.notes;
    report->stalls = worker->shared.stalls;
    report->stalled_ms = worker->shared.stalled_ms;
}

static bool replace_refused_token(struct client *client, int64_t now)
{
    muster_worker *worker = CONTAINER_OF(client, muster_worker, shared.client);
    return renewal_replace_refused(&worker->renewal, client, now);
}

static struct pcie_route measure_route(const char *gpu, const char *nic)
{
    return topology_route("/sys", gpu, nic);
}

/* Creates the ring and the client, and starts the progress thread, which then connects. */
static int start_worker(muster_worker *worker, struct muster_error *error)
{
    const struct config *config = &worker->config;
    TRY(resolver_init(&worker->resolver, config->address, "MUSTER_ADDRESS", error));
    worker->shared.timeout_ms = config->options.timeout_ms;
    worker->shared.interrupted = config->options.interrupted;
    worker->shared.context = config->options.context;

    struct client *client = &worker->shared.client;
    TRY(token_parse(config->token, &client->token, error));
    client->network = &worker->resolver.network;
    client->address = config->address;
    renewal_init(&worker->renewal, client);
    client->replace_token = replace_refused_token;
    client->on_refused = datasets_on_refused;
    client->fill_report = add_worker_stats_to_report;
    client->hello = (struct hello){
        .reader = config->options.reader,
        .rank = (uint32_t)config->options.rank,
        .world_size = (uint32_t)config->options.world_size,
        .launch_kind = config->launch_kind,
        .launch = config->launch,
        .launcher_restarts = config->launcher_restarts,
        .starter = config->starter,
        .reports_success = config->reports_success,
        .host = config->host,
        .pid = (uint32_t)getpid(),
    };
    if (config->starter == STARTED_BY_SCRIPT && !config->options.reader)
        client->hello.program = program_describe(config->options.rank, config->options.world_size,
                                                 worker->program_words);
    TRY(random_bytes(&client->hello.session, sizeof client->hello.session, error));
    client->uplink.choice = (struct link_choice){
        .names = config->transports,
        .find = transport_find,
        .precheck = transport_check_for_auto,
        .rails = {&config->rdma, measure_route, pairs_spread_of(&client->hello)},
    };
    worker->open_counts.opener = client->hello.session;
    if (!config->options.reader)
        TRY(create_ring(worker, error));
    TRY(process_add_worker(worker, error));
    client_start(client, config->options.connect_timeout_ms, clock_ms());
    TRY(progress_start(worker, error));
    worker->has_progress_thread = true;
    return 0;
}

/* Says goodbye to the aggregator, waits for the progress thread to end, and frees the worker. Call
 * with the shared client's `lock` held; it is released on return. */
static void stop_worker(muster_worker *worker)
{
    client_leave(&worker->shared.client, clock_ms());
    pthread_mutex_unlock(&worker->shared.lock);
    shared_client_wake(&worker->shared);
    release_worker_resources(worker);
}

/* Sets transport_warning if the worker has taken tcp for lack of a module. Needs the shared
 * client's `lock`. */
static void check_for_unused_rdma(muster_worker *worker)
{
    const struct uplink *uplink = &worker->shared.client.uplink;
    if (!uplink->links || uplink->transport != &tcp_transport)
        return;
    uint32_t allowed = 0;
    for (const char *const *name = worker->config.transports; *name; name++)
        allowed |= transport_bit(*name);
    (void)module_check_for_rdma(allowed & ~uplink->choice.withheld, &worker->transport_warning);
}

int worker_connect(const struct config *config, muster_worker **out, struct muster_error *error)
{
    standard_descriptors_reserve();
    muster_worker *worker = worker_new();
    if (!worker)
        return FAIL_MEMORY(error);
    worker->config = *config;
    int status = start_worker(worker, error);
    if (status != 0) {
        release_worker_resources(worker);
        return status;
    }
    pthread_mutex_lock(&worker->shared.lock);
    status = shared_client_wait_until_ready(
        &worker->shared, worker->config.options.connect_timeout_ms + CONNECT_GRACE_MS,
        "a transport to be set up", error);
    if (status != 0) {
        stop_worker(worker);
        return status;
    }
    check_for_unused_rdma(worker);
    pthread_mutex_unlock(&worker->shared.lock);
    *out = worker;
    return 0;
}

struct config worker_current_config(muster_worker *worker)
{
    struct config config = worker->config;
    pthread_mutex_lock(&worker->shared.lock);
    if (worker->renewal.logins)
        token_to_text(&worker->renewal.accepted, config.token);
    pthread_mutex_unlock(&worker->shared.lock);
    return config;
}

int muster_connect(const struct muster_options *options, muster_worker **out,
                   struct muster_error *error)
{
    struct config config = {0};
    int status = config_load(&config, options, error);
    if (status == 0)
        status = worker_connect(&config, out, error);
    explicit_bzero(config.token, sizeof config.token);
    return status;
}

/* A wait_condition: whether every push is stored and every request answered. */
static bool is_drained(struct shared_client *shared, void *unused)
{
    (void)unused;
    return client_is_drained(&shared->client);
}

/* As the worker closes, fails if any of its rows were refused or lost, or if the client ended with
 * a dataset still open. Losing the aggregator after every finish was acknowledged is no failure. */
static int check_nothing_lost(const muster_worker *worker, struct muster_error *error)
{
    TRY(error_copy(error, &worker->shared.client.finish_error));
    for (const muster_dataset *dataset = worker->datasets; dataset; dataset = dataset->next) {
        TRY(error_copy(error, &dataset->refusal));
        if (dataset->state == DATASET_OPEN && worker->shared.client.state == CLIENT_ENDED)
            return error_copy(error, &worker->shared.client.error);
    }
    return 0;
}

/* Waits until all that the worker has sent is stored, and then until any journal has synced it.
 * Needs the shared client's `lock`. */
static int wait_until_durable(struct shared_client *shared, int64_t timeout_ms,
                              struct muster_error *error)
{
    int64_t deadline = clock_ms() + timeout_ms;
    shared_client_wake(shared);
    TRY(shared_client_wait(shared, is_drained, NULL, timeout_ms,
                           "the aggregator to acknowledge the last rows", error));
    TRY(client_request_sync(&shared->client, error));
    shared_client_wake(shared);
    return shared_client_wait(shared, is_drained, NULL, MAX(deadline - clock_ms(), 0),
                              "the aggregator to sync the last rows to its disk", error);
}

int worker_close(muster_worker *worker, int64_t timeout_ms, struct muster_error *error)
{
    pthread_mutex_lock(&worker->shared.lock);
    int status = wait_until_durable(&worker->shared, worker_timeout(worker, timeout_ms), error);
    if (status == 0)
        status = check_nothing_lost(worker, error);
    stop_worker(worker);
    return status;
}

/* Returns a copy of `text` that lasts until the worker is closed, or "" if there is no text or no
 * memory. It copies each different text once. Needs the shared client's `lock`. */
static const char *keep_text(muster_worker *worker, const char *text)
{
    if (!text || !text[0])
        return "";
    for (const struct kept_text *kept = worker->kept_texts; kept; kept = kept->next)
        if (strcmp(kept->text, text) == 0)
            return kept->text;
    struct kept_text *copy = malloc(sizeof *copy + strlen(text) + 1);
    if (!copy)
        return "";
    memcpy(copy->text, text, strlen(text) + 1);
    SINGLY_PREPEND(worker->kept_texts, copy);
    return copy->text;
}

/* As keep_text, for the name of an RDMA port, such as "mlx5_0:1". */
static const char *keep_port_name(muster_worker *worker, const struct link_port *port)
{
    char name[sizeof port->nic + 16];
    snprintf(name, sizeof name, "%s:%d", port->nic, port->number);
    return port->nic[0] ? keep_text(worker, name) : "";
}

/* Adds one worker's counters to `stats`, and sets the members that describe its connection. */
static void add_worker_stats(muster_worker *worker, struct muster_stats *stats)
{
    pthread_mutex_lock(&worker->shared.lock);
    struct uplink *uplink = &worker->shared.client.uplink;
    uint64_t head = atomic_load(&worker->shared.ring.head);
    struct gpu_report gpu = {.path = "", .notes = ""};
    if (worker->staging)
        staging_describe(worker->staging, &gpu);
    *stats = (struct muster_stats){
        .struct_size = stats->struct_size,
        .job = worker->shared.client.job,
        .rank = worker->config.options.rank,
        .world_size = worker->config.options.world_size,
        .transport = uplink->links ? uplink->transport->name : "",
        .transport_notes = keep_text(worker, choice_notes(&uplink->choice)),
        .ring_size = worker->shared.ring.size,
        .pushes = stats->pushes + worker->pushes,
        .rows = stats->rows + worker->rows,
        .bytes = stats->bytes + head,
        .unacknowledged_bytes = head - uplink->stored,
        .stalls = stats->stalls + worker->shared.stalls,
        .stalled_ms = stats->stalled_ms + worker->shared.stalled_ms,
        .reconnects = stats->reconnects + client_reconnects(&worker->shared.client) +
                      (worker->successor != NULL),
        .gpu_path = gpu.path,
        .gpu_notes = keep_text(worker, gpu.notes),
        .gpu_ring_size = gpu.ring_size,
        .transports_on_offer = worker->shared.client.first_offer.text,
        .transport_warning = worker->transport_warning.message,
        .nic = keep_port_name(worker, &uplink->choice.last.own_port),
        .gid = keep_text(worker, uplink->choice.last.own_port.gid),
        .aggregator_nic = keep_port_name(worker, &uplink->choice.last.peer_port),
        .failovers = stats->failovers + uplink->choice.failovers,
    };
    pthread_mutex_unlock(&worker->shared.lock);
}

int muster_stats(muster_worker *worker, struct muster_stats *out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    if (out->struct_size < sizeof out->struct_size)
        return FAIL(error, MUSTER_E_INVALID, "set struct_size to sizeof(struct muster_stats)");
    struct muster_stats stats = {.struct_size = MIN(out->struct_size, sizeof stats)};
    for (; worker; worker = worker->successor)
        add_worker_stats(worker, &stats);
    memcpy(out, &stats, stats.struct_size);
    return 0;
}
