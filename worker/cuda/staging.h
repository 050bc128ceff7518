/* Pushes from GPU memory, as the rest of libworker sees them.
 *
 * A push puts its copies on the caller's stream, with an event behind those of each frame: a fence.
 * The watcher thread sees fences pass, and the progress thread then lets their frames be sent. The
 * progress thread never calls CUDA, so a driver that blocks cannot silence its heartbeats. */
#ifndef WORKER_CUDA_STAGING_H
#define WORKER_CUDA_STAGING_H

#include "worker/api/worker.h"

struct device_push {
    int64_t rows;
    const struct muster_column *given;
    const struct column *columns; /* the same ones, adopted */
    size_t count;
    void *stream;
};

/* With push_lock held: checks the device columns, and sets up any GPU that is new. The copier
 * borrows the columns and `error`. After ring_push has used it, call staging_end_push. */
int staging_begin_push(muster_dataset *dataset, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error);
void staging_end_push(muster_dataset *dataset);

/* With `lock` held: moves the uplink's gate as near to `head` as the fences allow. */
void staging_move_gate(muster_worker *worker, uint64_t head);

/* With `lock` held: whether the gate can move again, though nothing will wake the thread. */
bool staging_is_due(muster_worker *worker);

/* With `lock` held: fills in the members about GPUs. */
void staging_describe(const struct staging *staging, struct muster_stats *stats);

/* In a forked child: closes the inherited descriptors, and touches nothing else. */
void staging_forget(struct staging *staging);

/* Once the link is closed. Waits only a moment for a busy GPU: its memory is then freed later. */
void staging_close(struct staging *staging);

#endif
