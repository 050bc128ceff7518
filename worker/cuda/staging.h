/* Staging: copying the GPU columns of pushes into a ring that a link can send from.
 *
 * A push puts its copies on the caller's stream, and after each frame's copies a CUDA event, called
 * a fence. The poller thread sees fences complete, and the progress thread then lets their frames
 * be sent. The progress thread never calls CUDA, so a driver that blocks cannot stop its
 * heartbeats.
 *
 * With GPUDirect the copies go to a ring on the GPU, and each link must prove by a test write that
 * it can read that ring. If it cannot, the poller thread copies what waits there to the host ring,
 * and later pushes go straight to the host ring, until a link can again.
 *
 * `lock` and push_lock are those of the shared client. */
#ifndef WORKER_CUDA_STAGING_H
#define WORKER_CUDA_STAGING_H

#include "worker/sync/shared_client.h"

struct staging;

/* The values of MUSTER_GPUDIRECT. */
enum gpudirect { GPUDIRECT_AUTO, GPUDIRECT_REQUIRE, GPUDIRECT_OFF };

/* Creates a worker's state for pushing from GPUs. It loads the CUDA driver, starts the thread that
 * polls for finished GPU copies, and from then on lets the client send only rows whose copies have
 * finished. Call with shared->push_lock held. It sets that limit and `*out` together, under
 * shared->lock. */
int staging_open(struct shared_client *shared, enum gpudirect gpudirect, struct staging **out,
                 struct muster_error *error);

/* Ends a worker's GPU pushes, and stops the poller thread. Call once the client has ended; the
 * shared client is not used after this returns. It makes no CUDA call, since a free may wait for
 * every stream, and hold up other threads' launches meanwhile. What the worker had on a GPU is
 * freed when the process's next worker sets that GPU up. */
void staging_close(struct staging *staging);

/* In a forked child: closes the inherited dma-buf descriptors, and touches nothing else. */
void staging_forget(struct staging *staging);

/* The arguments of a push that has GPU columns. */
struct device_push {
    int64_t rows;
    const struct muster_column *given;
    const struct column *columns; /* the same columns, checked and in the internal form */
    size_t count;
    void *stream;
};

/* Prepares a push that has GPU columns: checks them, sets up any GPU not used before, and sets
 * `*out` to the callbacks by which ring_push copies them into the send ring. Those borrow the
 * columns and `error`. Call with the shared client's push_lock held. */
int staging_begin_push(struct staging *staging, const struct device_push *push,
                       struct device_copier **out, struct muster_error *error);

/* The first CUDA error of the current push, or NULL. Ask after staging_begin_push fails, and after
 * ring_push. If there is one, the push's rows are lost, and the caller must abort the dataset. */
const struct muster_error *staging_push_fault(const struct staging *staging);

/* A CUDA error that showed only after its push had returned. */
struct gpu_fault {
    uint32_t handle;                  /* of the dataset that lost rows */
    const struct muster_error *cause; /* NULL if there was no error */
};

/* The progress thread's part, which comes before each step of the client. It proves new links, and
 * lets the client send the frames before position `head` whose copies have finished and whose bytes
 * the link can read. If a copy failed, it asks the aggregator to abort that dataset, and returns
 * the fault for the caller to record; a later call cancels the push, once the abort is answered.
 * Otherwise the returned `cause` is NULL. Call with the shared client's `lock` held. */
struct gpu_fault staging_step(struct staging *staging, uint64_t head, int64_t now);

/* After a step of the client: the time by which staging_step must be called again, which may have
 * passed, or NEVER. Call with the shared client's `lock` held. */
int64_t staging_due_at(const struct staging *staging);

/* The gpu_ members of struct muster_stats. `notes` lasts while `lock` is held. */
struct gpu_report {
    const char *path;
    const char *notes;
    uint64_t ring_size;
};

/* Fills in the GPU statistics of muster_stats: the slowest transfer path that any GPU uses, the
 * notes on why faster ones were not taken, and the size of the smallest GPUDirect ring. A member
 * for which no GPU has a value is left as it was. Call with the shared client's `lock` held. */
void staging_describe(const struct staging *staging, struct gpu_report *report);

#endif
