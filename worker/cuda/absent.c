/* For a build without CUDA's headers. No worker ever has a staging, so only the first is called. */
#include "worker/cuda/staging.h"

int staging_begin_push(muster_dataset *dataset, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error)
{
    (void)dataset, (void)push, (void)out;
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "this build cannot push from a GPU, because cuda.h was not found; set CUDA_HOME "
                "and build again, or copy the columns to the host");
}

void staging_end_push(muster_dataset *dataset)
{
    (void)dataset;
}

void staging_move_gate(muster_worker *worker, uint64_t head)
{
    (void)worker, (void)head;
}

bool staging_is_due(muster_worker *worker)
{
    (void)worker;
    return false;
}

void staging_describe(const struct staging *staging, struct muster_stats *stats)
{
    (void)staging, (void)stats;
}

void staging_forget(struct staging *staging)
{
    (void)staging;
}

void staging_close(struct staging *staging)
{
    (void)staging;
}
