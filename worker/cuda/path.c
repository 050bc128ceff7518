/* Chooses how a GPU's bytes reach the aggregator. What a machine says of itself is unreliable, so
 * each path is tried in turn, and counts only once a test write has arrived intact. */
#include "common/base/random.h"
#include "common/transport/topology.h"
#include "worker/cuda/gpu.h"

enum {
    GPU_PROBE_MS = 10000,
    TRIES_IF_CUT = 2 /* the first cut may have had another cause */
};

/* With less, pushes would wait so often that host memory is the better path. */
#define MIN_DEVICE_RING_BYTES MIB

struct search {
    struct staging *staging;
    struct shared_client *shared;
    struct uplink *uplink;
    struct gpu *gpu;
    size_t min_size;
    struct buffer notes;
    struct muster_error problem; /* with the path that is being tried */
    struct muster_error fatal;   /* ends the search */
};

const char *path_name(enum path path)
{
    static const char *const names[] = {"dmabuf", "peermem", "pinned", "pageable"};
    return names[path];
}

static void note(struct search *search, const char *subject, const char *text)
{
    buffer_separate(&search->notes, "; ");
    buffer_printf(&search->notes, "%s: %s", subject, text);
}

/* With `lock` held, as for the next four. */
static int await_link(struct search *search)
{
    struct shared_client *shared = search->shared;
    shared_client_wake(shared);
    return shared_client_wait_until_ready(shared, shared->timeout_ms, "a link to try GPUDirect on",
                                          &search->fatal);
}

/* The link was made before any GPU was known, on whichever NIC the routing table gave. */
static int move_to_nearest_nic(struct search *search)
{
    TRY(await_link(search));
    struct uplink *uplink = search->uplink;
    const char *gpu = search->gpu->pci_address;
    struct address aggregator;
    struct rdma_port nearest;
    if (socket_address(uplink->channel->socket, true, &aggregator, NULL) != 0 ||
        !topology_nearest("/sys", gpu, aggregator.storage.ss_family, &nearest) ||
        !route_is_shorter(topology_route("/sys", gpu, nearest.nic),
                          topology_route("/sys", gpu, uplink->link->nic)) ||
        !port_address(&nearest, aggregator.storage.ss_family, &search->staging->source))
        return 0;
    uplink_close(uplink);
    uplink->source = &search->staging->source;
    TRY(await_link(search));
    note(search, nearest.nic,
         uplink->source ? "taken, as the NIC nearest the GPU"
                        : "it is the NIC nearest the GPU, but did not reach the aggregator");
    return 0;
}

static bool is_cut(const struct uplink *uplink, uint32_t attempt)
{
    return uplink->state != UPLINK_UP || uplink->attempt != attempt;
}

static bool is_judged(struct shared_client *shared, void *attempt)
{
    const struct uplink *uplink = &shared->client.uplink;
    return is_cut(uplink, *(const uint32_t *)attempt) ||
           uplink->link->gpu_probe != GPU_PROBE_PENDING;
}

static int await_verdict(struct search *search)
{
    struct uplink *uplink = search->uplink;
    uint32_t attempt = uplink->attempt;
    int status = shared_client_wait(search->shared, is_judged, &attempt, GPU_PROBE_MS,
                                    "a test write", &search->problem);
    if (status != 0) {
        uplink_close(uplink); /* nothing else takes the write back */
        shared_client_wake(search->shared);
    }
    if (status == MUSTER_E_TIMEOUT)
        return FAIL(&search->problem, MUSTER_E_PROTOCOL,
                    "a test write never arrived; check for PCIe ACS or an IOMMU");
    if (status != 0)
        return error_copy(&search->fatal, &search->problem);
    if (is_cut(uplink, attempt))
        return FAIL(&search->problem, MUSTER_E_DISCONNECTED, "a test write broke the link (%s)",
                    uplink->last_failure.message);
    if (uplink->link->gpu_probe == GPU_PROBE_GARBLED)
        return FAIL(&search->problem, MUSTER_E_PROTOCOL,
                    "a test write arrived with the wrong bytes; check for PCIe ACS or an IOMMU");
    return 0;
}

static int run_trial(struct search *search, uint64_t seed)
{
    struct uplink *uplink = search->uplink;
    int status = MUSTER_E_DISCONNECTED;
    for (int i = 0; i < TRIES_IF_CUT && status == MUSTER_E_DISCONNECTED; i++) {
        TRY(await_link(search));
        TRY(uplink->transport->probe_gpu_ring(uplink->link, &search->gpu->ring, seed,
                                              &search->problem));
        status = await_verdict(search);
    }
    return status;
}

static int try_at_this_size(struct search *search, enum path path)
{
    struct gpu *gpu = search->gpu;
    uint64_t seed;
    TRY(random_bytes(&seed, sizeof seed, &search->problem));
    seed |= 1;
    TRY(gpu_write_trial(gpu, seed, &search->problem));
    if (path == PATH_DMABUF)
        TRY(gpu_export_ring(gpu, &search->problem));
    pthread_mutex_lock(&search->shared->lock);
    int status = run_trial(search, seed);
    pthread_mutex_unlock(&search->shared->lock);
    if (status != 0)
        gpu_unexport_ring(gpu);
    return status;
}

/* No one error means that BAR1 is short, so any refusal is met with half the size. */
static bool try_path(struct search *search, enum path path, size_t size)
{
    for (search->gpu->ring.size = size;; search->gpu->ring.size /= 2) {
        int status = try_at_this_size(search, path);
        if (status == 0)
            break;
        bool refused = status == MUSTER_E_SYSTEM || status == MUSTER_E_UNSUPPORTED;
        if (!refused || search->fatal.code || search->gpu->ring.size <= search->min_size) {
            note(search, path_name(path), search->problem.message);
            return false;
        }
    }
    if (search->gpu->ring.size < search->shared->ring.size)
        note(search, path_name(path), "the ring was halved to fit the GPU's memory or its BAR1");
    search->gpu->path = path;
    return true;
}

/* The ring is kept even if it proves useless: freeing it would wait for the caller's streams. */
static int prepare_direct(struct search *search)
{
    struct shared_client *shared = search->shared;
    if (search->staging->gpudirect == GPUDIRECT_OFF)
        return FAIL(&search->problem, MUSTER_E_UNSUPPORTED, "MUSTER_GPUDIRECT is off");
    if (!search->uplink->transport->probe_gpu_ring)
        return FAIL(&search->problem, MUSTER_E_UNSUPPORTED,
                    "the %s transport sends from host memory", search->uplink->transport->name);
    pthread_mutex_lock(&shared->lock);
    int status = search->staging->gpu_count == 0 ? move_to_nearest_nic(search) : 0;
    pthread_mutex_unlock(&shared->lock);
    TRY(status);
    return gpu_make_ring(search->gpu, shared->ring.size, search->min_size, &search->problem);
}

static bool try_direct(struct search *search)
{
    if (prepare_direct(search) != 0) {
        note(search, "GPUDirect", search->problem.message);
        return false;
    }
    size_t size = search->gpu->ring.size;
    return try_path(search, PATH_DMABUF, size) ||
           (!search->fatal.code && try_path(search, PATH_PEERMEM, size));
}

static void fall_back(struct search *search)
{
    struct staging *staging = search->staging;
    struct gpu *gpu = search->gpu;
    gpu->path = PATH_PINNED;
    if (staging->gpudirect == GPUDIRECT_REQUIRE) {
        error_set(&gpu->refusal, MUSTER_E_UNSUPPORTED,
                  "MUSTER_GPUDIRECT is \"require\", but GPU %d cannot use it (%s); see `muster "
                  "doctor`",
                  gpu->ordinal, buffer_text(&search->notes));
    } else if (!staging->pinned_by) {
        CUresult result = driver.MemHostRegister(staging->host_ring, staging->host_ring_size,
                                                 CU_MEMHOSTREGISTER_PORTABLE);
        if (driver_check(result, "pushes will wait for their stream, since pinning the ring",
                         &search->problem) == 0) {
            staging->pinned_by = gpu;
            return;
        }
        note(search, path_name(PATH_PINNED), search->problem.message);
        gpu->path = PATH_PAGEABLE;
    }
}

/* Each GPU has a whole copy, since text that the stats have lent out must never change. */
static void publish_notes(struct search *search)
{
    const struct staging *staging = search->staging;
    struct buffer *all = &search->gpu->notes;
    if (staging->gpu_count) {
        const struct buffer *earlier = &staging->gpus[staging->gpu_count - 1]->notes;
        buffer_append(all, earlier->data, earlier->size);
    }
    if (search->notes.size) {
        buffer_separate(all, "\n");
        buffer_printf(all, "GPU %d: %s", search->gpu->ordinal, buffer_text(&search->notes));
    }
    buffer_text(all); /* ends it in NUL now, so that a heartbeat need not write to it */
}

int path_choose(struct staging *staging, struct gpu *gpu, struct muster_error *error)
{
    struct shared_client *shared = staging->shared;
    struct search search = {staging, shared, &shared->client.uplink, gpu,
                            MIN(shared->ring.size, MIN_DEVICE_RING_BYTES)};
    gpu->ring.slot = (uint32_t)staging->gpu_count;
    if (!try_direct(&search) && !search.fatal.code)
        fall_back(&search);
    publish_notes(&search);
    buffer_free(&search.notes);
    return error_copy(error, &search.fatal);
}
