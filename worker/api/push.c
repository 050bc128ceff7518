/* muster_push, the hot path. On a busy stream a push takes one uncontended lock, and makes no
 * system call and no allocation, unless its columns are new to the metrics. */
#include <inttypes.h>

#include "worker/api/dataset.h"

/* A ring writer, and what its hooks need. */
struct push {
    struct ring_writer writer;
    muster_worker *worker;
    struct muster_error *error;
};

/* A wait_condition: whether `*size` bytes of the ring are free. */
static bool ring_has_room(struct shared_client *shared, void *size)
{
    return ring_room(&shared->ring) >= *(const size_t *)size;
}

/* The ring writer's wait_for_room hook: blocks the push until `size` bytes of the ring are free. */
static int wait_for_room(struct ring_writer *writer, size_t size)
{
    struct push *push = CONTAINER_OF(writer, struct push, writer);
    return shared_client_stall(&push->worker->shared, ring_has_room, &size,
                               "the aggregator to take rows from a full ring", push->error);
}

/* The ring writer's `published` hook: wakes the progress thread if the ring's head has reached the
 * position at which that thread asked to be woken. */
static void wake_progress_thread_if_due(struct ring_writer *writer, uint64_t head)
{
    muster_worker *worker = CONTAINER_OF(writer, struct push, writer)->worker;
    if (head >= atomic_load(&worker->wake_at)) {
        /* Later pushes need not wake it again. If this overwrites a newer value, the woken thread
         * sets that again. */
        atomic_store(&worker->wake_at, UINT64_MAX);
        shared_client_wake(&worker->shared);
    }
}

/* Fails if the dataset cannot take a push: it is not open, an earlier push was refused or lost,
 * the token has expired, or the client has ended. */
static int check_writable(muster_dataset *dataset, struct muster_error *error)
{
    static const char *const reasons[] = {
        [DATASET_FINISHED] = "this rank has finished it; open it again for a new pass",
        [DATASET_ABORTED] = "this rank has aborted it; open it again for a new pass",
        [DATASET_ATTACHED] = "it was attached for reading, not opened",
    };
    enum dataset_state state = dataset->state;
    if (state != DATASET_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "cannot push to dataset \"%s\": %s", dataset->name,
                    reasons[state]);
    if (dataset->refused)
        return error_copy(error, &dataset->refusal);
    int64_t expired_at = dataset->worker->renewal.expired_at;
    if (expired_at)
        return renewal_fail_expired(&dataset->worker->renewal, expired_at, error);
    /* An ended client's error never changes, so it can be read without the lock. */
    return dataset->worker->ended ? error_copy(error, &dataset->worker->shared.client.error) : 0;
}

/* Checks the caller's columns and converts them to the internal form. Sets `*any_on_device` if one
 * is in GPU memory. */
static int convert_columns(const struct muster_column *given, size_t count, int64_t rows,
                           struct column *columns, bool *any_on_device, struct muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        TRY(column_adopt(&given[i], rows, &columns[i], error));
        *any_on_device |= (columns[i].flags & MUSTER_DEVICE) != 0;
    }
    return 0;
}

/* Adds to a counter that only the holder of push_lock writes, so no atomic read-modify-write is
 * needed. */
static void add_to_counter(_Atomic uint64_t *counter, uint64_t amount)
{
    uint64_t value = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, value + amount, memory_order_relaxed);
}

/* If a CUDA call of the current push failed, fails the dataset here and on the aggregator, and says
 * so in `error`. The caller holds push_lock, so a finish cannot overtake the abort. */
static void abort_on_gpu_fault(muster_dataset *dataset, struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    const struct muster_error *cause = staging_push_fault(worker->staging);
    if (!cause)
        return;
    pthread_mutex_lock(&worker->shared.lock);
    datasets_on_gpu_fault(worker, dataset->handle, cause);
    pthread_mutex_unlock(&worker->shared.lock);
    shared_client_post(&worker->shared,
                       lost_rows_abort_new(dataset->handle, dataset->pushed_to, cause->message),
                       NULL);
    error_set(error, cause->code, "%s", dataset->refusal.message);
}

/* Begins a push that has GPU columns: checks them, sets up CUDA and any GPU on first use, and sets
 * `*out` to the callbacks by which ring_push copies them. A CUDA error also aborts the dataset. */
static int begin_device_push(muster_dataset *dataset, const struct device_push *push,
                             struct device_copier **out, struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    if (!worker->staging)
        TRY(staging_open(&worker->shared, worker->config.gpudirect, &worker->staging, error));
    int status = staging_begin_push(worker->staging, push, out, error);
    if (status != 0)
        abort_on_gpu_fault(dataset, error);
    return status;
}

/* With push_lock held: checks a push's columns against the dataset's key and schema, adds new ones
 * to the schema, copies the rows into the ring, counts them, and tries the metrics on them. It
 * waits while the ring is full. A CUDA error also aborts the dataset. */
static int push_locked(muster_dataset *dataset, int64_t rows, const struct muster_column *given,
                       size_t count, void *stream, struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    TRY(check_writable(dataset, error));
    if (rows == 0) /* the types of an empty batch are often accidents, so they are not checked */
        return 0;
    struct column *columns =
        buffer_reserve(&worker->push_scratch, count * (sizeof *columns + sizeof(uint16_t)));
    if (!columns) {
        buffer_free(&worker->push_scratch);
        return FAIL_MEMORY(error);
    }
    bool any_on_device = false;
    TRY(convert_columns(given, count, rows, columns, &any_on_device, error));
    size_t size = batch_size(rows, columns, count);
    if (size > MAX_PUSH_BYTES)
        return FAIL(error, MUSTER_E_LIMIT,
                    "the push has %zu bytes, and the limit is %" PRIu64
                    " GiB; push fewer rows at a time",
                    size, MAX_PUSH_BYTES / GIB);
    enum key_use key_use;
    TRY(row_rules_check(&dataset->rules, rows, columns, count, &key_use, error));
    struct device_copier *copier = NULL;
    if (any_on_device)
        TRY(begin_device_push(dataset, &(struct device_push){rows, given, columns, count, stream},
                              &copier, error));
    uint32_t rank = (uint32_t)worker->config.options.rank;
    uint16_t *fields = (uint16_t *)(columns + count);
    TRY(schema_admit(&dataset->schema, columns, count, rank, fields, error));

    struct push push = {
        .writer = {.ring = &worker->shared.ring,
                   wait_for_room,
                   wake_progress_thread_if_due,
                   dataset->handle,
                   copier},
        .worker = worker,
        .error = error,
    };
    int status = ring_push(&push.writer, rows, columns, count, size);
    /* Even the frames of a failed push must reach the aggregator before the handle is released. */
    atomic_store_explicit(&dataset->pushed_to, push.writer.position, memory_order_release);
    if (copier)
        abort_on_gpu_fault(dataset, error);
    TRY(status);
    dataset->rules.key_use = key_use;
    add_to_counter(&worker->pushes, 1);
    add_to_counter(&worker->rows, (uint64_t)rows);
    return preview_push(
        dataset->preview,
        &(struct admitted_push){&dataset->schema, rank, rows, columns, fields, count}, error);
}

int muster_push(muster_dataset *dataset, int64_t rows, const struct muster_column *columns,
                size_t column_count, void *stream, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (rows < 0 || rows > MAX_PUSH_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "a push may have from 0 to %d rows, not %" PRId64,
                    MAX_PUSH_ROWS, rows);
    if (column_count > MAX_COLUMNS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "a push may have %d columns, not %zu; push related values as one tensor",
                    MAX_COLUMNS, column_count);
    if (rows && (!column_count || !columns))
        return FAIL(error, MUSTER_E_INVALID, "a push needs at least one column");
    TRY(shared_client_lock_pushes(&dataset->worker->shared, error));
    int status = push_locked(dataset, rows, columns, column_count, stream, error);
    pthread_mutex_unlock(&dataset->worker->shared.push_lock);
    return status;
}
