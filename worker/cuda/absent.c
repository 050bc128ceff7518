/* For a build without CUDA's headers. staging_open always fails, so nothing else here is called. */
#include "common/cuda/absent.h"
#include "worker/cuda/staging.h"

int staging_open(struct shared_client *shared, enum gpudirect gpudirect, struct staging **out,
                 struct muster_error *error)
{
    (void)shared, (void)gpudirect, (void)out;
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                CUDA_ABSENT_CAUSE "; copy the columns to the host, or " CUDA_ABSENT_CURE);
}

int staging_begin_push(struct staging *staging, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error)
{
    (void)staging, (void)push, (void)out, (void)error;
    return MUSTER_E_UNSUPPORTED;
}

const struct muster_error *staging_push_fault(const struct staging *staging)
{
    (void)staging;
    return NULL;
}

struct gpu_fault staging_step(struct staging *staging, uint64_t head, int64_t now)
{
    (void)staging, (void)head, (void)now;
    return (struct gpu_fault){0};
}

int64_t staging_due_at(const struct staging *staging)
{
    (void)staging;
    return NEVER;
}

void staging_describe(const struct staging *staging, struct gpu_report *report)
{
    (void)staging, (void)report;
}

void staging_forget(struct staging *staging)
{
    (void)staging;
}

void staging_close(struct staging *staging)
{
    (void)staging;
}
