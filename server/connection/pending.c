#include "server/connection/pending.h"

#include <stdlib.h>

#include "common/base/list.h"
#include "common/table/gather.h"
#include "server/dataset/result.h"
#include "server/job/job_lock.h"

static void free_request_buffers(struct pending_request *pending)
{
    metric_list_free(&pending->metrics);
    buffer_free(&pending->input);
    buffer_free(&pending->output);
}

void pending_free(struct pending_request *pending)
{
    if (pending->state == PENDING_SYNCING)
        journal_cancel_sync_wait(pending->job->context.journal, &pending->sync);
    result_summary_unreference(pending->summary);
    result_unreference(pending->handle.result);
    entry_unreference(pending->handle.entry);
    job_unreference(pending->job);
    free_request_buffers(pending);
    free(pending);
}

/* Does the slow part of a request, with no lock held: assembles a partial result, computes metrics
 * or gathers rows. The output or the error is left in the request. A request to remove datasets
 * needs nothing here: the cleanup thread takes its tasks in order, so their files are gone by
 * now. */
static void compute_answer(struct pending_request *pending)
{
    struct pool *pool = pending->job->aggregator->pool;
    struct result *result = pending->handle.result;
    if (pending->kind == PENDING_WAIT) {
        result_build(result, pool, &pending->error);
    } else if (pending->kind == PENDING_EVAL) {
        result_score(result, &pending->metrics, pool, &pending->output, &pending->error);
        promises_encode(NULL, false, 0, &pending->output);
    } else if (pending->kind == PENDING_READ) {
        table_encode_rows(&result->table, pending->first_row, (const uint32_t *)pending->input.data,
                          pending->input.size / sizeof(uint32_t), &pending->output,
                          &pending->error);
    }
}

/* On a pool thread: computes a request's answer and wakes its connection, or frees it if it was
 * cancelled. */
static void run_pending_task(struct task *task)
{
    struct pending_request *pending = CONTAINER_OF(task, struct pending_request, task);
    /* Once it is done, its connection may free it, and with it the request's own reference. */
    struct job *job = job_reference(pending->job);
    job_lock(job);
    bool cancelled = !pending->connection;
    job_unlock(job);
    if (!cancelled)
        compute_answer(pending);

    job_lock(job);
    pending->state = PENDING_DONE;
    cancelled = !pending->connection;
    if (!cancelled)
        waker_wake(pending->connection->waker);
    job_unlock(job);
    if (cancelled)
        pending_free(pending);
    job_unreference(job);
}

/* Queues the slow part of the pending request `argument` on the thread pool, or on the file cleanup
 * thread if it is a request to remove datasets. */
static void submit_pending_task(void *argument)
{
    struct pending_request *pending = argument;
    const struct aggregator *aggregator = pending->job->aggregator;
    pending->task.run = run_pending_task;
    pool_submit(pending->kind == PENDING_REMOVAL ? aggregator->disk->cleanup_pool
                                                 : aggregator->pool,
                &pending->task);
}

int pending_add(struct connection *connection, struct pending_request *draft,
                struct muster_error *error)
{
    size_t count;
    SINGLY_COUNT(connection->pending_requests, count);
    bool is_whole = !draft->metrics.text.failed && !draft->input.failed && !draft->output.failed;
    struct pending_request *pending =
        count < MAX_PENDING_REQUESTS && is_whole ? malloc(sizeof *pending) : NULL;
    if (!pending) {
        free_request_buffers(draft);
        if (count < MAX_PENDING_REQUESTS)
            return FAIL_MEMORY(error);
        return FAIL(error, MUSTER_E_LIMIT, "a worker may have %d waits and reads under way at once",
                    MAX_PENDING_REQUESTS);
    }
    *pending = *draft;
    pending->job = job_reference(connection->session->job);
    pending->connection = connection;
    SINGLY_PREPEND(connection->pending_requests, pending);
    result_reference(pending->handle.result);
    struct dataset_entry *entry = pending->handle.entry;
    if (entry)
        pending->failures_before = entry_reference(entry)->dataset.results.failure_count;
    if (entry && pending->state == PENDING_WAITING) {
        pending->waiter.waker = connection->waker;
        DOUBLY_APPEND(entry->waiters, &pending->waiter);
    } else if (pending->state == PENDING_RUNNING) {
        after_unlock(submit_pending_task, pending);
    }
    return 0;
}

void pending_stop_waiting(struct pending_request *pending, enum pending_state next)
{
    DOUBLY_REMOVE(pending->handle.entry->waiters, &pending->waiter);
    pending->state = next;
    if (next == PENDING_RUNNING)
        after_unlock(submit_pending_task, pending);
}

void pending_begin_sync(struct pending_request *pending)
{
    struct journal *journal = pending->job->context.journal;
    bool tells_of_rows = pending->kind == PENDING_FLUSH || pending->kind == PENDING_WAIT;
    if (!tells_of_rows || !journal_syncs(journal) || pending->error.code)
        return;
    pending->state = PENDING_SYNCING;
    pending->sync.waker = pending->connection->waker;
    journal_begin_sync_wait(journal, &pending->sync);
}

int pending_check_dataset_failure(struct pending_request *pending)
{
    const struct dataset_results *results = &pending->handle.entry->dataset.results;
    if (results->failure_count == pending->failures_before)
        return 0;
    return dataset_check_failure(&pending->handle.entry->dataset, &pending->error);
}

/* Drops a pending request unanswered. One that is running is left for its task to free. */
static void cancel_request(struct connection *connection, struct pending_request *pending)
{
    SINGLY_REMOVE(connection->pending_requests, pending);
    if (pending->state == PENDING_WAITING)
        pending_stop_waiting(pending, PENDING_DONE);
    if (pending->state == PENDING_RUNNING)
        pending->connection = NULL;
    else
        pending_free(pending);
}

void pending_cancel(struct connection *connection, uint32_t handle)
{
    struct pending_request *pending;
    SINGLY_FIND(connection->pending_requests, pending, handle.number, handle);
    if (pending && handle)
        cancel_request(connection, pending);
}

void pending_cancel_all(struct connection *connection)
{
    while (connection->pending_requests)
        cancel_request(connection, connection->pending_requests);
}
