/* Proves that a link can read a GPU's ring. What a machine says of itself is unreliable, so each
 * link sends a test write from each ring, which the aggregator checks. The pattern stays in the
 * room before the ring, so that this touches no rows and makes no CUDA call. */
#include "common/transport/rdma_settings.h"
#include "worker/cuda/gpu.h"

enum {
    FIRST_PROBE_MS = 5000,
    PROBE_TRIES = 2 /* a link that ends during a test write may have had another cause */
};

int proof_check_link(const struct staging *staging, const struct gpu *gpu,
                     struct muster_error *error)
{
    const struct uplink *uplink = &staging->shared->client.uplink;
    if (!uplink->transport->probe_gpu_ring)
        return FAIL(error, MUSTER_E_LIMIT, "the %s transport sends from host memory",
                    uplink->transport->name);
    const struct rdma_settings *settings = uplink->choice.rails.settings;
    const char *nic = uplink->link->own_port.nic;
    enum distance distance = topology_route("/sys", gpu->pci_address, nic).distance;
    if (staging->gpudirect == GPUDIRECT_REQUIRE || rdma_may_go_direct(settings, distance))
        return 0;
    const char *source = settings->gpudirect_level.source;
    return FAIL(error, MUSTER_E_LIMIT,
                "%s is %s (%s), and %s allows up to %s; MUSTER_GPUDIRECT=require overrides that",
                nic, distance_text(distance), distance_name(distance),
                source ? source : "the default MUSTER_GPUDIRECT_LEVEL",
                distance_name(rdma_gpudirect_level(settings)));
}

void proof_begin(struct gpu *gpu, uint64_t seed)
{
    gpu->path.seed = seed;
    gpu->path.awaits_proof = true;
    gpu->path.lost_probes = 0;
}

void proof_cancel(struct staging *staging, struct gpu *gpu)
{
    /* Nothing else takes back a test write, or a registration that has passed. */
    if (staging->probed == gpu || gpu->path.is_readable)
        uplink_close(&staging->shared->client.uplink);
    if (staging->probed == gpu)
        staging->probed = NULL;
    gpu->path.seed = 0;
    gpu->path.awaits_proof = gpu->path.is_readable = false;
    shared_client_wake(staging->shared);
}

static bool probed_link_is_gone(const struct staging *staging)
{
    const struct uplink *uplink = &staging->shared->client.uplink;
    return uplink->state != UPLINK_UP || uplink->attempt != staging->probe_attempt;
}

/* Ends the test write with no verdict, since its link is gone. The next link tries again. */
static void lose_probe(struct staging *staging)
{
    staging->probed->path.lost_probes++;
    staging->probed = NULL;
}

void proof_on_link_up(void *argument)
{
    struct staging *staging = argument;
    for (size_t i = 0; i < staging->gpu_count; i++) {
        struct gpu_path *path = &staging->gpus[i]->path;
        path->awaits_proof = path->seed != 0;
        path->may_have_changed = true;
        staging->shared->client.uplink.is_held |= path->awaits_proof;
    }
}

/* Records whether the present link can read the GPU's ring; if not, path.why says why. Where rows
 * may not go through the host, it gives the link up instead, and goes on waiting for a verdict. */
static void give_verdict(struct staging *staging, struct gpu *gpu, bool is_readable, int64_t now)
{
    struct gpu_path *path = &gpu->path;
    staging->probed = NULL;
    path->lost_probes = 0;
    if (!is_readable && path->was_found && staging->gpudirect == GPUDIRECT_REQUIRE) {
        error_prefix(&path->why,
                     "MUSTER_GPUDIRECT is \"require\", but GPU %d has lost it: ", gpu->ordinal);
        uplink_reject_link(&staging->shared->client.uplink, &path->why, now);
        return;
    }
    path->awaits_proof = false;
    path->is_readable = is_readable;
    path->may_have_changed = true;
    if (path->was_found)
        notes_update(staging);
}

/* Starts a test write from the GPU's ring, or else gives the verdict that there can be none. */
static void start_probe(struct staging *staging, struct gpu *gpu, int64_t now)
{
    struct uplink *uplink = &staging->shared->client.uplink;
    struct gpu_path *path = &gpu->path;
    if (proof_check_link(staging, gpu, &path->why) != 0 || path->lost_probes == PROBE_TRIES ||
        uplink->transport->probe_gpu_ring(uplink->link, &gpu->ring, path->seed, &path->why) != 0) {
        give_verdict(staging, gpu, false, now);
        return;
    }
    staging->probed = gpu;
    staging->probe_attempt = uplink->attempt;
    staging->probe_deadline = now + (int64_t)FIRST_PROBE_MS * (path->lost_probes + 1);
}

/* Ends the test write that is under way, if it has been checked, has lost its link, or is late. */
static void check_probe(struct staging *staging, int64_t now)
{
    struct uplink *uplink = &staging->shared->client.uplink;
    struct gpu *gpu = staging->probed;
    if (probed_link_is_gone(staging)) {
        error_set(&gpu->path.why, MUSTER_E_DISCONNECTED, "a test write broke the link (%s)",
                  uplink->last_failure.message);
        lose_probe(staging);
    } else if (uplink->link->gpu_probe == GPU_PROBE_INTACT) {
        give_verdict(staging, gpu, true, now);
    } else if (uplink->link->gpu_probe == GPU_PROBE_GARBLED) {
        error_set(&gpu->path.why, MUSTER_E_PROTOCOL,
                  "a test write arrived with the wrong bytes; check for PCIe ACS or an IOMMU");
        give_verdict(staging, gpu, false, now);
    } else if (now >= staging->probe_deadline) {
        error_set(&gpu->path.why, MUSTER_E_PROTOCOL,
                  "a test write never arrived; check for PCIe ACS or an IOMMU");
        uplink_close(uplink); /* nothing else takes the write back */
        lose_probe(staging);
    }
}

/* The first GPU that waits for the link's verdict, or NULL. */
static struct gpu *find_unproved_gpu(const struct staging *staging)
{
    for (size_t i = 0; i < staging->gpu_count; i++)
        if (staging->gpus[i]->path.awaits_proof)
            return staging->gpus[i];
    return NULL;
}

void proof_step(struct staging *staging, int64_t now)
{
    struct uplink *uplink = &staging->shared->client.uplink;
    if (staging->probed)
        check_probe(staging, now);
    struct gpu *gpu;
    while ((gpu = find_unproved_gpu(staging)) && !staging->probed && uplink->state == UPLINK_UP)
        start_probe(staging, gpu, now);
    uplink->is_held = gpu != NULL;
}

int64_t proof_due_at(const struct staging *staging)
{
    const struct uplink *uplink = &staging->shared->client.uplink;
    if (!staging->probed)
        return uplink->state == UPLINK_UP && find_unproved_gpu(staging) ? 0 : NEVER;
    bool has_ended = probed_link_is_gone(staging) || uplink->link->gpu_probe != GPU_PROBE_PENDING;
    return has_ended ? 0 : staging->probe_deadline;
}
