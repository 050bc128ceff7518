/* A worker's life: connect, stats, close. */
#include "worker/api/worker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/random.h"
#include "worker/cuda/staging.h"

/* The client has its own, better-worded deadline for connecting; this only backs it up. */
enum { CONNECT_GRACE_MS = 15000 };

const char *muster_version(void)
{
    return MUSTER_VERSION;
}

int worker_check(const muster_worker *worker, struct muster_error *error)
{
    if (!worker)
        return FAIL(error, MUSTER_E_INVALID, "the handle is NULL");
    if (worker->forked)
        return FAIL(error, MUSTER_E_INVALID,
                    "this handle belongs to the parent process; a forked child must connect anew");
    return 0;
}

int64_t worker_timeout(const muster_worker *worker, int64_t timeout_ms)
{
    return timeout_ms < 0 ? worker->config.options.timeout_ms : MIN(timeout_ms, MAX_DURATION_MS);
}

/* A memfd, so that an aggregator on this host can map it. */
static int map_ring(muster_worker *worker, struct muster_error *error)
{
    struct ring *ring = &worker->ring;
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

static muster_worker *worker_new(void)
{
    muster_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->references = 1;
    worker->ring.file = worker->doorbell = -1;
    worker->client.channel.socket = -1;
    worker->client.uplink.ring = &worker->ring;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_mutex_init(&worker->push_lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return worker;
}

void worker_unreference(muster_worker *worker)
{
    if (atomic_fetch_sub(&worker->references, 1) > 1)
        return;
    process_withdraw(worker);
    if (worker->doorbell >= 0)
        close(worker->doorbell);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->push_lock);
    pthread_mutex_destroy(&worker->lock);
    explicit_bzero(worker->config.token, sizeof worker->config.token);
    free(worker);
}

/* Frees all but what a result that outlives the worker needs in order to fail politely. */
static void dismantle(muster_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    client_free(&worker->client);
    resolver_free(&worker->resolver);
    if (worker->ring.bytes)
        munmap(worker->ring.bytes, worker->ring_mapped_size);
    if (worker->ring.file >= 0)
        close(worker->ring.file);
    worker->ring.file = -1;
    struct staging *staging = worker->staging;
    worker->staging = NULL;
    pthread_mutex_unlock(&worker->lock);
    if (staging)
        staging_close(staging);
    datasets_free_all(worker);
    buffer_free(&worker->push_scratch);
    worker_unreference(worker);
}

/* The client is stepped with `lock` held. */
static void complete_report(struct client *client, struct worker_report *report)
{
    const muster_worker *worker = CONTAINER_OF(client, muster_worker, client);
    struct muster_stats gpu = {0};
    if (worker->staging)
        staging_describe(worker->staging, &gpu);
    report->gpu_path = gpu.gpu_path;
    report->gpu_notes = gpu.gpu_notes;
    report->stalls = worker->stalls;
    report->stalled_ms = worker->stalled_ms;
}

static int start(muster_worker *worker, const struct muster_options *given,
                 struct muster_error *error)
{
    struct config *config = &worker->config;
    TRY(config_load(config, given, error));
    TRY(resolver_init(&worker->resolver, config->address, "MUSTER_ADDRESS", error));

    struct client *client = &worker->client;
    client->network = &worker->resolver.network;
    client->address = config->address;
    client->on_refused = datasets_on_refused;
    client->complete_report = complete_report;
    client->uplink.candidates = config->transports;
    client->uplink.find = transport_find;
    client->uplink.screen = transport_check_worth;
    client->hello = (struct hello){
        .token = config->token,
        .reader = config->options.reader,
        .rank = (uint32_t)config->options.rank,
        .world_size = (uint32_t)config->options.world_size,
        .launch = config->launch,
        .host = config->host,
        .pid = (uint32_t)getpid(),
    };
    TRY(random_bytes(&client->hello.session, sizeof client->hello.session, error));
    if (!config->options.reader)
        TRY(map_ring(worker, error));
    TRY(process_enrol(worker, error));
    client_start(client, config->options.connect_timeout_ms, clock_ms());
    return progress_start(worker, error);
}

/* Call with `lock` held, which it releases. */
static void stop(muster_worker *worker)
{
    client_leave(&worker->client, clock_ms());
    pthread_mutex_unlock(&worker->lock);
    progress_wake(worker);
    pthread_join(worker->thread, NULL);
    dismantle(worker);
}

static bool is_ready(muster_worker *worker, const void *unused)
{
    (void)unused;
    return client_is_ready(&worker->client);
}

int muster_connect(const struct muster_options *options, muster_worker **out,
                   struct muster_error *error)
{
    muster_worker *worker = worker_new();
    if (!worker)
        return FAIL_MEMORY(error);
    int status = start(worker, options, error);
    if (status != 0) {
        dismantle(worker);
        return status;
    }
    pthread_mutex_lock(&worker->lock);
    status = worker_wait(worker, is_ready, NULL,
                         worker->config.options.connect_timeout_ms + CONNECT_GRACE_MS,
                         "a transport to be set up", error);
    if (status != 0) {
        stop(worker);
        return status;
    }
    pthread_mutex_unlock(&worker->lock);
    *out = worker;
    return 0;
}

static bool is_drained(muster_worker *worker, const void *unused)
{
    (void)unused;
    return client_is_drained(&worker->client);
}

/* Losing the aggregator after every finish was acknowledged is no failure of this worker's. */
static int check_nothing_lost(const muster_worker *worker, struct muster_error *error)
{
    TRY(error_copy(error, &worker->client.finish_error));
    for (const muster_dataset *dataset = worker->datasets; dataset; dataset = dataset->next) {
        TRY(error_copy(error, &dataset->refusal));
        if (dataset->state == DATASET_OPEN && worker->client.state == CLIENT_ENDED)
            return error_copy(error, &worker->client.error);
    }
    return 0;
}

int muster_close(muster_worker *worker, int64_t timeout_ms, struct muster_error *error)
{
    if (!worker || worker->forked)
        return 0;
    progress_wake(worker);
    pthread_mutex_lock(&worker->lock);
    int status = worker_wait(worker, is_drained, NULL, worker_timeout(worker, timeout_ms),
                             "the aggregator to acknowledge the last rows", error);
    if (status == 0)
        status = check_nothing_lost(worker, error);
    stop(worker);
    return status;
}

int muster_stats(muster_worker *worker, struct muster_stats *out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    if (out->struct_size < sizeof out->struct_size)
        return FAIL(error, MUSTER_E_INVALID, "set struct_size to sizeof(struct muster_stats)");
    pthread_mutex_lock(&worker->lock);
    struct uplink *uplink = &worker->client.uplink;
    uint64_t head = atomic_load(&worker->ring.head);
    struct muster_stats stats = {
        .struct_size = MIN(out->struct_size, sizeof stats),
        .job = worker->client.job,
        .rank = worker->config.options.rank,
        .world_size = worker->config.options.world_size,
        .transport = uplink->links ? uplink->transport->name : "",
        .transport_notes = buffer_text(&uplink->notes),
        .ring_size = worker->ring.size,
        .pushes = worker->pushes,
        .rows = worker->rows,
        .bytes = head,
        .unacknowledged_bytes = head - uplink->stored,
        .stalls = worker->stalls,
        .stalled_ms = worker->stalled_ms,
        .reconnects = client_reconnects(&worker->client),
        .gpu_path = "",
        .gpu_notes = "",
    };
    if (worker->staging)
        staging_describe(worker->staging, &stats);
    pthread_mutex_unlock(&worker->lock);
    memcpy(out, &stats, stats.struct_size);
    return 0;
}
