/* Chooses how a push's GPU bytes reach the link. The search for a direct path tries each kind and
 * size of ring in turn. It runs on the thread that pushes, since it calls CUDA. */
#include <stdio.h>

#include "common/base/random.h"
#include "worker/cuda/gpu.h"

/* With less, pushes would wait so often that host memory is the better path. */
#define MIN_DEVICE_RING_BYTES MIB

/* The state of a search for one GPU's direct path. */
struct path_search {
    struct staging *staging;
    struct shared_client *shared;
    struct gpu *gpu;
    size_t min_size;
    uint64_t seed;
    struct buffer notes;
    struct muster_error problem; /* with the path that is being tried */
    struct muster_error fatal;   /* ends the search, which the next push makes again */
};

/* Adds "subject: text" to the notes that tell the user why a path was not taken. */
static void add_path_note(struct path_search *search, const char *subject, const char *text)
{
    buffer_separate(&search->notes, "; ");
    buffer_printf(&search->notes, "%s: %s", subject, text);
}

/* The name of the NIC that the link leaves by, or "". */
static const char *nic_of(const struct uplink *uplink)
{
    return uplink->state == UPLINK_UP ? uplink->link->own_port.nic : "";
}

/* With `lock` held: notes which link the search is on, so that it is not made there again. */
static void note_searched_link(struct path_search *search)
{
    const struct uplink *uplink = &search->shared->client.uplink;
    struct gpu_path *path = &search->gpu->path;
    path->searched_transport = uplink->transport;
    snprintf(path->searched_nic, sizeof path->searched_nic, "%s", nic_of(uplink));
}

/* With `lock` held: whether a push should search for the GPU's direct path now. */
static bool needs_search(const struct staging *staging, const struct gpu_path *path)
{
    const struct uplink *uplink = &staging->shared->client.uplink;
    if (!path->was_searched)
        return true;
    return !path->was_found && uplink->state == UPLINK_UP &&
           (uplink->transport != path->searched_transport ||
            strcmp(nic_of(uplink), path->searched_nic) != 0);
}

/* A wait_condition: whether the link has its verdict on the GPU's ring. */
static bool has_verdict(struct shared_client *shared, void *gpu)
{
    (void)shared;
    return !((const struct gpu *)gpu)->path.awaits_proof;
}

/* With `lock` held: has the link prove the ring as it is now, and keeps that ring if it passes. */
static int prove_ring(struct path_search *search)
{
    struct shared_client *shared = search->shared;
    struct gpu *gpu = search->gpu;
    proof_begin(gpu, search->seed);
    shared_client_wake(shared);
    int status = shared_client_wait(shared, has_verdict, gpu, shared->timeout_ms,
                                    "a test write from GPU memory", &search->fatal);
    note_searched_link(search);
    if (status == 0 && !gpu->path.is_readable)
        status = error_copy(&search->problem, &gpu->path.why);
    if (status != 0) {
        proof_cancel(search->staging, gpu);
        return status;
    }
    gpu->path.was_found = true;
    shared->client.uplink.choice.needs_gpu_reads = search->staging->gpudirect == GPUDIRECT_REQUIRE;
    return 0;
}

/* Tests one GPUDirect path at the ring's current size. After a success on PATH_DMABUF, the ring
 * stays exported. */
static int test_path_at_ring_size(struct path_search *search, enum path path)
{
    if (path == PATH_DMABUF)
        TRY(gpu_export_ring(search->gpu, &search->problem));
    pthread_mutex_lock(&search->shared->lock);
    int status = prove_ring(search);
    if (status != 0)
        gpu_unexport_ring(search->gpu);
    pthread_mutex_unlock(&search->shared->lock);
    return status;
}

/* Tests one GPUDirect path, and returns whether it works; if not, the reason is noted. No single
 * error code means that BAR1 is too small, so whenever the export or the registration is refused it
 * halves the ring and tries again. */
static bool try_direct_path(struct path_search *search, enum path path)
{
    struct device_ring *ring = &search->gpu->ring;
    for (ring->size = search->gpu->ring_capacity;; ring->size /= 2) {
        int status = test_path_at_ring_size(search, path);
        if (status == 0)
            break;
        bool refused = status == MUSTER_E_SYSTEM || status == MUSTER_E_UNSUPPORTED;
        if (!refused || search->fatal.code || ring->size <= search->min_size) {
            add_path_note(search, path_name(path), search->problem.message);
            return false;
        }
    }
    if (ring->size < search->shared->ring.size)
        add_path_note(search, path_name(path),
                      "the ring was halved to fit the GPU's memory or its BAR1");
    return true;
}

/* With `lock` held: fails unless the settings and the link allow GPUDirect. If the transport may
 * allow it, this waits for a link, since the NIC matters. */
static int check_link(struct path_search *search)
{
    struct shared_client *shared = search->shared;
    if (search->staging->gpudirect == GPUDIRECT_OFF)
        return FAIL(&search->problem, MUSTER_E_UNSUPPORTED, "MUSTER_GPUDIRECT is off");
    if (shared->client.uplink.transport->probe_gpu_ring ||
        search->staging->gpudirect == GPUDIRECT_REQUIRE)
        TRY(shared_client_wait_until_ready(shared, shared->timeout_ms, "a link to try GPUDirect on",
                                           &search->fatal));
    return proof_check_link(search->staging, search->gpu, &search->problem);
}

/* Fails unless GPUDirect is allowed. Then allocates the ring, and writes the test pattern before
 * it. The ring is kept even if GPUDirect proves not to work, since freeing it would wait for the
 * caller's streams. */
static int prepare_ring(struct path_search *search)
{
    struct shared_client *shared = search->shared;
    pthread_mutex_lock(&shared->lock);
    int status = check_link(search);
    note_searched_link(search);
    pthread_mutex_unlock(&shared->lock);
    TRY(status);
    TRY(gpu_make_ring(search->gpu, shared->ring.size, search->min_size, &search->problem));
    TRY(random_bytes(&search->seed, sizeof search->seed, &search->problem));
    search->seed |= 1;
    status = gpu_write_probe_pattern(search->gpu, search->seed, shared, &search->problem);
    /* A GPU that is busy says nothing about the path. */
    if (status == MUSTER_E_TIMEOUT || status == MUSTER_E_INTERRUPTED)
        search->fatal = search->problem;
    return status;
}

/* With `lock` held: keeps the notes of a search that has run to its end, and, if GPUDirect is
 * required and was not found, the error that pushes from this GPU fail with. */
static void store_outcome(struct path_search *search)
{
    struct gpu_path *path = &search->gpu->path;
    path->was_searched = true;
    path->refusal.code = 0;
    if (!path->was_found && search->staging->gpudirect == GPUDIRECT_REQUIRE)
        error_set(&path->refusal, MUSTER_E_UNSUPPORTED,
                  "MUSTER_GPUDIRECT is \"require\", but GPU %d cannot use it (%s); see `muster "
                  "doctor`",
                  search->gpu->ordinal, buffer_text(&search->notes));
    buffer_free(&path->search_notes);
    buffer_append(&path->search_notes, search->notes.data, search->notes.size);
    notes_update(search->staging);
}

/* Tries GPUDirect by dma-buf and then by peer memory. Fails only if a wait does. */
static int search_for_direct_path(struct staging *staging, struct gpu *gpu,
                                  struct muster_error *error)
{
    struct shared_client *shared = staging->shared;
    struct path_search search = {staging, shared, gpu,
                                 MIN(shared->ring.size, MIN_DEVICE_RING_BYTES)};
    CUstreamCaptureMode mode;
    TRY(gpu_enter(gpu, &mode, error));
    if (prepare_ring(&search) != 0)
        add_path_note(&search, "GPUDirect", search.problem.message);
    else if (!try_direct_path(&search, PATH_DMABUF) && !search.fatal.code)
        try_direct_path(&search, PATH_PEERMEM);
    gpu_leave(mode);
    pthread_mutex_lock(&shared->lock);
    if (search.fatal.code)
        gpu->path.searched_transport = NULL;
    else
        store_outcome(&search);
    pthread_mutex_unlock(&shared->lock);
    buffer_free(&search.notes);
    return error_copy(error, &search.fatal);
}

/* Takes note of what has changed for the GPU's pushes, and returns whether a search is due. */
static bool catch_up(struct staging *staging, struct gpu_path *path)
{
    pthread_mutex_lock(&staging->shared->lock);
    bool is_due = needs_search(staging, path);
    path->may_have_changed = is_due;
    path->is_direct = path->was_found && path->is_readable;
    pthread_mutex_unlock(&staging->shared->lock);
    return is_due;
}

int path_update(struct staging *staging, struct gpu *gpu, struct muster_error *error)
{
    if (gpu->path.may_have_changed && catch_up(staging, &gpu->path)) {
        TRY(search_for_direct_path(staging, gpu, error));
        catch_up(staging, &gpu->path);
    }
    return error_copy(error, &gpu->path.refusal); /* only a push writes it */
}
