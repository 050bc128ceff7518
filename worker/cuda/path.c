/* Chooses how a GPU's bytes reach the aggregator. What a machine says of itself is unreliable, so
 * each path is tried in turn, and counts only once a test write has arrived intact. */
#include "common/base/random.h"
#include "common/transport/ports.h"
#include "worker/cuda/gpu.h"

enum {
    GPU_PROBE_MS = 10000,
    PROBE_TRIES = 2 /* a link that breaks during a probe may have had another cause */
};

/* With less, pushes would wait so often that host memory is the better path. */
#define MIN_DEVICE_RING_BYTES MIB

/* The state of choosing one GPU's path. */
struct path_search {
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

/* Adds "subject: text" to the notes that tell the user why a path or NIC was or was not taken. */
static void add_path_note(struct path_search *search, const char *subject, const char *text)
{
    buffer_separate(&search->notes, "; ");
    buffer_printf(&search->notes, "%s: %s", subject, text);
}

/* Wakes the progress thread, and waits until the data link to the aggregator is up. A failure is
 * stored in search->fatal, which stops the trying of GPU transfer paths. Call with the shared
 * client's `lock` held. */
static int wait_for_link(struct path_search *search)
{
    struct shared_client *shared = search->shared;
    shared_client_wake(shared);
    return shared_client_wait_until_ready(shared, shared->timeout_ms, "a link to try GPUDirect on",
                                          &search->fatal);
}

/* If another NIC is nearer to the GPU than the one in use, reconnects the data link from that NIC,
 * waits for it, and notes for the user whether that worked. The first link was made before any GPU
 * was known. Call with the shared client's `lock` held. */
static int move_to_nearest_nic(struct path_search *search)
{
    TRY(wait_for_link(search));
    struct uplink *uplink = search->uplink;
    const char *gpu = search->gpu->pci_address;
    struct rdma_port ports[MAX_RDMA_PORTS], nearest = {0};
    struct pcie_route shortest = topology_route("/sys", gpu, uplink->link->nic);
    for (size_t i = 0, count = ports_list("/sys", &(struct rdma_settings){0}, NULL, ports);
         i < count; i++) {
        struct pcie_route route = topology_route("/sys", gpu, ports[i].nic);
        if (ports[i].address.size && route_is_shorter(route, shortest)) {
            nearest = ports[i];
            shortest = route;
        }
    }
    if (!nearest.address.size)
        return 0;
    search->staging->source = nearest.address;
    uplink_close(uplink);
    uplink->source = &search->staging->source;
    TRY(wait_for_link(search));
    add_path_note(search, nearest.nic,
                  uplink->source
                      ? "taken, as the NIC nearest the GPU"
                      : "it is the NIC nearest the GPU, but did not reach the aggregator");
    return 0;
}

/* Whether the data link that connection attempt number `attempt` made has gone down, or been
 * replaced. */
static bool link_was_lost(const struct uplink *uplink, uint32_t attempt)
{
    return uplink->state != UPLINK_UP || uplink->attempt != attempt;
}

/* A wait_condition: whether a test write from GPU memory has been checked by the aggregator, or its
 * data link was lost. `attempt` points to the uint32_t number of the connection attempt that made
 * that link. */
static bool probe_has_ended(struct shared_client *shared, void *attempt)
{
    const struct uplink *uplink = &shared->client.uplink;
    return link_was_lost(uplink, *(const uint32_t *)attempt) ||
           uplink->link->gpu_probe != GPU_PROBE_PENDING;
}

/* Waits for the aggregator to check a test write from GPU memory, and fails unless it arrived
 * intact. If no answer comes, it closes the data link. Call with the shared client's `lock`
 * held. */
static int wait_for_probe(struct path_search *search)
{
    struct uplink *uplink = search->uplink;
    uint32_t attempt = uplink->attempt;
    int status = shared_client_wait(search->shared, probe_has_ended, &attempt, GPU_PROBE_MS,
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
    if (link_was_lost(uplink, attempt))
        return FAIL(&search->problem, MUSTER_E_DISCONNECTED, "a test write broke the link (%s)",
                    uplink->last_failure.message);
    if (uplink->link->gpu_probe == GPU_PROBE_GARBLED)
        return FAIL(&search->problem, MUSTER_E_PROTOCOL,
                    "a test write arrived with the wrong bytes; check for PCIe ACS or an IOMMU");
    return 0;
}

/* Has the NIC send the test pattern of `seed` from the GPU's ring buffer, and fails unless the
 * aggregator finds it intact. It tries once more if the link breaks. Call with the shared client's
 * `lock` held. */
static int run_probe(struct path_search *search, uint64_t seed)
{
    struct uplink *uplink = search->uplink;
    int status = MUSTER_E_DISCONNECTED;
    for (int i = 0; i < PROBE_TRIES && status == MUSTER_E_DISCONNECTED; i++) {
        TRY(wait_for_link(search));
        TRY(uplink->transport->probe_gpu_ring(uplink->link, &search->gpu->ring, seed,
                                              &search->problem));
        status = wait_for_probe(search);
    }
    return status;
}

/* Tests one GPUDirect path at the GPU ring's current size: writes a random pattern to the ring, has
 * the NIC send it, and fails unless it arrives intact. After a success on PATH_DMABUF, the ring
 * stays exported. */
static int probe_path_at_ring_size(struct path_search *search, enum path path)
{
    struct gpu *gpu = search->gpu;
    uint64_t seed;
    TRY(random_bytes(&seed, sizeof seed, &search->problem));
    seed |= 1;
    TRY(gpu_write_probe_pattern(gpu, seed, &search->problem));
    if (path == PATH_DMABUF)
        TRY(gpu_export_ring(gpu, &search->problem));
    pthread_mutex_lock(&search->shared->lock);
    int status = run_probe(search, seed);
    pthread_mutex_unlock(&search->shared->lock);
    if (status != 0)
        gpu_unexport_ring(gpu);
    return status;
}

/* Tests one GPUDirect path with `size` bytes of the GPU's ring, and returns whether it works. If so
 * it becomes the GPU's path; if not, the reason is noted. No single error code means that BAR1 is
 * too small, so after any refusal it halves the ring and tries again. */
static bool try_gpudirect_path(struct path_search *search, enum path path, size_t size)
{
    for (search->gpu->ring.size = size;; search->gpu->ring.size /= 2) {
        int status = probe_path_at_ring_size(search, path);
        if (status == 0)
            break;
        bool refused = status == MUSTER_E_SYSTEM || status == MUSTER_E_UNSUPPORTED;
        if (!refused || search->fatal.code || search->gpu->ring.size <= search->min_size) {
            add_path_note(search, path_name(path), search->problem.message);
            return false;
        }
    }
    if (search->gpu->ring.size < search->shared->ring.size)
        add_path_note(search, path_name(path),
                      "the ring was halved to fit the GPU's memory or its BAR1");
    search->gpu->path = path;
    return true;
}

/* Fails unless the settings and the transport allow GPUDirect. Then, for the worker's first GPU,
 * moves the data link to the nearest NIC, and allocates a ring buffer on the GPU. That is kept even
 * if GPUDirect proves not to work, since freeing it would wait for the caller's streams. */
static int prepare_gpudirect(struct path_search *search)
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

/* Allocates the GPU's ring, and tries GPUDirect by dma-buf and then by peer memory, noting why each
 * fails. Returns whether the GPU now has one of those paths. */
static bool try_gpudirect(struct path_search *search)
{
    if (prepare_gpudirect(search) != 0) {
        add_path_note(search, "GPUDirect", search->problem.message);
        return false;
    }
    size_t size = search->gpu->ring.size;
    return try_gpudirect_path(search, PATH_DMABUF, size) ||
           (!search->fatal.code && try_gpudirect_path(search, PATH_PEERMEM, size));
}

/* Makes the GPU's pushes go through the ring buffer in host memory, which it pins if it can. If
 * GPUDirect is required, it instead stores the error that pushes from this GPU will fail with. */
static void fall_back_to_host_memory(struct path_search *search)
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
        add_path_note(search, path_name(PATH_PINNED), search->problem.message);
        gpu->path = PATH_PAGEABLE;
    }
}

/* Stores in the GPU the text that tells the user why faster transfer paths were not taken: that of
 * the earlier GPUs, followed by its own. Each GPU has a whole copy, since text that muster_stats
 * has returned must never change. */
static void store_notes_in_gpu(struct path_search *search)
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
    struct path_search search = {staging, shared, &shared->client.uplink, gpu,
                                 MIN(shared->ring.size, MIN_DEVICE_RING_BYTES)};
    gpu->ring.slot = (uint32_t)staging->gpu_count;
    if (!try_gpudirect(&search) && !search.fatal.code)
        fall_back_to_host_memory(&search);
    store_notes_in_gpu(&search);
    buffer_free(&search.notes);
    return error_copy(error, &search.fatal);
}
