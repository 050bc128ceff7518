/* The public calls on a dataset, but for pushes and results: expect, flush, finish, abort. */
#include "worker/api/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"

enum { MAX_REASON_BYTES = 1000 };

/* Frees the memory of a dataset that is no longer on its worker's list. */
static void dataset_destroy(muster_dataset *dataset)
{
    preview_free(dataset->preview);
    schema_free(&dataset->schema);
    key_spec_free(&dataset->rules.key);
    free(dataset);
}

const struct muster_dataset_info *muster_dataset_info(const muster_dataset *dataset)
{
    return &dataset->info;
}

/* Makes, but does not queue, a request about the dataset that will be held back until its pushes so
 * far are stored. `text` is an ABORT's reason, or NULL. Returns NULL if there is no memory. */
static struct request *request_after_pushes(muster_dataset *dataset, uint32_t type,
                                            const char *text)
{
    return handle_request_new(type, dataset->pushed_to,
                              (struct handle_request){.handle = dataset->handle, .text = text});
}

/* Fails if the dataset has been finished or aborted, or was only attached. */
static int check_open_for_writing(const muster_dataset *dataset, struct muster_error *error)
{
    if (dataset->state != DATASET_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "dataset \"%s\" is not open for writing",
                    dataset->name);
    return 0;
}

/* Queues a request that tells the aggregator how many rows the dataset should have, unless `rows`
 * is -1, and the digest of the samples that the ranks must agree on, unless that is NULL. It is
 * held back until the pushes so far are stored, since a disagreement would otherwise cost their
 * rows. Fails unless the dataset is open. */
static int post_expect(muster_dataset *dataset, int64_t rows, const char *digest,
                       struct muster_error *error)
{
    TRY(check_open_for_writing(dataset, error));
    struct handle_request body = {.handle = dataset->handle, .number = rows, .text = digest};
    return shared_client_post(&dataset->worker->shared,
                              handle_request_new(REQUEST_EXPECT, dataset->pushed_to, body), error);
}

int muster_expect(muster_dataset *dataset, int64_t rows, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (rows < 0 || rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "expected_rows must be from 0 to %u, not %" PRId64,
                    MAX_DATASET_ROWS, rows);
    return post_expect(dataset, rows, NULL, error);
}

int muster_expect_samples(muster_dataset *dataset, const char *digest, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (!digest || !digest[0] || strlen(digest) > MAX_SAMPLES_DIGEST_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "a digest of the samples must have from 1 to %d bytes",
                    MAX_SAMPLES_DIGEST_BYTES);
    return post_expect(dataset, -1, digest, error);
}

int muster_promise(muster_dataset *dataset, const char *name, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    TRY(text_check_name(name, "a metric's name", error));
    TRY(check_open_for_writing(dataset, error));
    struct handle_request body = {.handle = dataset->handle, .text = name};
    return shared_client_call(&dataset->worker->shared,
                              handle_request_new(REQUEST_PROMISE, 0, body),
                              dataset->worker->shared.timeout_ms, NULL, error);
}

int muster_flush(muster_dataset *dataset, int64_t timeout_ms, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    return shared_client_call(&dataset->worker->shared,
                              request_after_pushes(dataset, REQUEST_FLUSH, NULL),
                              worker_timeout(dataset->worker, timeout_ms), NULL, error);
}

/* Queues the dataset's FINISH or ABORT behind its pushes, as `state` says, and gives the dataset
 * that state. Does nothing unless the dataset is open. It takes push_lock, and does not wait for
 * the answer. */
static int finish_or_abort(muster_dataset *dataset, enum dataset_state state, const char *reason,
                           struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    TRY(shared_client_lock_pushes(&worker->shared, error));
    int status = 0;
    if (dataset->state == DATASET_OPEN) {
        uint32_t type = state == DATASET_FINISHED ? REQUEST_FINISH : REQUEST_ABORT;
        status =
            shared_client_post(&worker->shared, request_after_pushes(dataset, type, reason), error);
        if (status == 0)
            dataset->state = state;
    }
    pthread_mutex_unlock(&worker->shared.push_lock);
    return status;
}

int muster_finish(muster_dataset *dataset, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    TRY(finish_or_abort(dataset, DATASET_FINISHED, NULL, error));
    if (dataset->state != DATASET_FINISHED)
        return FAIL(error, MUSTER_E_INVALID, "dataset \"%s\" cannot be finished: it was %s",
                    dataset->name,
                    dataset->state == DATASET_ABORTED ? "aborted" : "attached, not opened");
    return dataset->refused ? error_copy(error, &dataset->refusal) : 0;
}

int muster_abort(muster_dataset *dataset, const char *reason, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    dataset->worker->has_aborted = true;
    char shortened[MAX_REASON_BYTES];
    snprintf(shortened, sizeof shortened, "%s", reason ? reason : "");
    return finish_or_abort(dataset, DATASET_ABORTED, shortened, error);
}

void muster_dataset_free(muster_dataset *dataset)
{
    if (dataset_check(dataset, NULL) != 0)
        return;
    muster_worker *worker = dataset->worker;
    shared_client_release_handle(&worker->shared, dataset->handle, dataset->pushed_to);
    pthread_mutex_lock(&worker->shared.lock);
    SINGLY_REMOVE(worker->datasets, dataset);
    pthread_mutex_unlock(&worker->shared.lock);
    dataset_destroy(dataset);
}

/* Returns the worker's dataset that has this handle, or NULL if it has been freed, or is already
 * marked as having had rows refused or lost. */
static muster_dataset *find_unrefused(muster_worker *worker, uint32_t handle)
{
    muster_dataset *dataset;
    SINGLY_FIND(worker->datasets, dataset, handle, handle);
    return dataset && !dataset->refused ? dataset : NULL;
}

void datasets_on_refused(struct client *client, const struct failure *failure)
{
    muster_worker *worker = CONTAINER_OF(client, muster_worker, shared.client);
    muster_dataset *dataset = find_unrefused(worker, failure->subject);
    if (!dataset)
        return;
    error_set(&dataset->refusal, failure->code, "%s", failure->message);
    dataset->refused = true;
}

void datasets_on_gpu_fault(muster_worker *worker, uint32_t handle, const struct muster_error *cause)
{
    muster_dataset *dataset = find_unrefused(worker, handle);
    if (!dataset)
        return;
    error_set(&dataset->refusal, cause->code, "dataset \"%s\" has lost rows of rank %d: %s",
              dataset->name, worker->config.options.rank, cause->message);
    dataset->refused = true;
}

void datasets_free_all(muster_worker *worker)
{
    while (worker->datasets) {
        muster_dataset *dataset = worker->datasets;
        SINGLY_REMOVE(worker->datasets, dataset);
        dataset_destroy(dataset);
    }
}
