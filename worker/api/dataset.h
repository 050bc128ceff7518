/* One rank's handle on a dataset. */
#ifndef WORKER_API_DATASET_H
#define WORKER_API_DATASET_H

#include "common/metrics/preview.h"
#include "worker/api/row_rules.h"
#include "worker/api/worker.h"

enum dataset_state { DATASET_OPEN, DATASET_FINISHED, DATASET_ABORTED, DATASET_ATTACHED };

struct muster_dataset {
    muster_worker *worker;
    muster_dataset *next;
    uint32_t handle; /* the number by which frames and requests name the dataset */
    char name[MAX_NAME_BYTES + 1];
    struct muster_dataset_info info;

    /* Written under the worker's push_lock. */
    struct row_rules rules;
    struct schema schema;
    struct preview *preview;
    _Atomic enum dataset_state state;
    _Atomic uint64_t pushed_to; /* the stream position after its last push */

    /* The first reason why rows that were pushed will not be stored. Written under the worker's
     * `lock`. Storing `refused` releases `refusal`, which then never changes. */
    _Atomic bool refused;
    struct muster_error refusal;
};

/* Fails for a NULL dataset, or one that this process inherited through a fork. */
static inline int dataset_check(const muster_dataset *dataset, struct muster_error *error)
{
    return worker_check(dataset ? dataset->worker : NULL, error);
}

/* The client's on_refused hook: records in a dataset why the aggregator refused its push, so that
 * later pushes fail with that error. Only a dataset's first failure is kept. */
void datasets_on_refused(struct client *client, const struct failure *failure);

/* With the worker's `lock` held: records in the dataset with that handle that a CUDA error lost
 * some of its rows, so that later pushes fail. Only a dataset's first failure is kept. */
void datasets_on_gpu_fault(muster_worker *worker, uint32_t handle,
                           const struct muster_error *cause);

/* Frees all the datasets of a closing worker, without telling the aggregator. */
void datasets_free_all(muster_worker *worker);

#endif
