#include "server/connection/waits.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "server/dataset/result.h"
#include "server/job/dataset_events.h"

/* Marks a wait for a result as ready to be answered. Returns NEVER, as the time to look at the wait
 * again. */
static int64_t end_wait(struct pending_request *pending)
{
    pending_stop_waiting(pending, PENDING_DONE);
    return NEVER;
}

/* Ends a client's wait for a dataset's result with an error that names the unfinished ranks:
 * MUSTER_E_INCOMPLETE if the dataset cannot complete, and else MUSTER_E_TIMEOUT. Returns NEVER, as
 * the time to check the wait again. */
static int64_t fail_wait(struct pending_request *pending)
{
    struct dataset *dataset = &pending->handle.entry->dataset;
    struct unfinished_ranks unfinished = {0};
    unfinished_ranks_list(&unfinished, dataset);
    const char *why =
        unfinished.text.size ? buffer_text(&unfinished.text) : "its metrics are being computed";
    int64_t rows = dataset_read_totals(dataset).count;
    if (dataset_cannot_complete(dataset))
        error_set(&pending->error, MUSTER_E_INCOMPLETE, "%s is incomplete: %s",
                  dataset->spec->title, why);
    else
        error_set(&pending->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, with %" PRId64 " row%s so far: %s", dataset->spec->title,
                  rows, plural((uint64_t)rows), why);
    unfinished_ranks_free(&unfinished);
    return end_wait(pending);
}

/* Ends a client's wait with the result of its dataset, which must have been scored. If the wait
 * also needs metrics that a client has yet to publish, it goes on until it is `late` (past its
 * deadline), and then times out unless it accepts a partial result. Returns the time at which to
 * check the wait again, or NEVER. */
static int64_t advance_wait_on_scored_dataset(struct pending_request *pending, bool late)
{
    const struct dataset *dataset = &pending->handle.entry->dataset;
    bool awaits_client = dataset->state == DATASET_AWAITING_CLIENT && !pending->wait.unpublished;
    if (awaits_client && !late)
        return pending->deadline;
    if (awaits_client && !pending->wait.partial)
        error_set(&pending->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, which is sealed: metric \"%s\" is being computed",
                  dataset->spec->title, promises_outstanding(dataset->results.promises));
    pending->handle.kind = HANDLE_RESULT;
    pending->handle.rows_digest = dataset->rows.totals.digest;
    pending->handle.result = result_reference(dataset->results.whole);
    pending->summary = result_summary_reference(dataset->results.summary);
    return end_wait(pending);
}

/* Starts assembling a partial result for a waiting client, on the thread pool, from the rows that
 * its unfinished dataset has so far. If those must first be loaded from disk, it starts that
 * instead and the client keeps waiting. Returns NEVER, as the time to check the wait again. */
static int64_t begin_partial_result(struct pending_request *pending)
{
    if (entry_need(pending->handle.entry, NEED_ROWS, NULL) == RETRY_AFTER_TASK)
        return NEVER;
    struct result *result = result_snapshot(&pending->handle.entry->dataset, false);
    if (!result) {
        (void)FAIL_MEMORY(&pending->error);
        return end_wait(pending);
    }
    pending->handle.kind = HANDLE_PEEK;
    pending->handle.rows_digest = result->rows_digest;
    pending->handle.result = result;
    pending_stop_waiting(pending, PENDING_RUNNING);
    return NEVER;
}

int64_t wait_advance(struct pending_request *pending, int64_t now)
{
    struct dataset_entry *entry = pending->handle.entry;
    const struct dataset *dataset = &entry->dataset;
    bool late = now >= pending->deadline;
    entry_check_writes(entry, NULL); /* it is then answered as any damaged dataset is */
    if (dataset->results.summary)
        return advance_wait_on_scored_dataset(pending, late);
    if (entry_check_has_rows(entry, &pending->error) != 0 ||
        pending_check_dataset_failure(pending) != 0)
        return end_wait(pending);

    if (dataset_is_closed(dataset)) {
        /* Its result comes sooner than a peek would, and also names any missing ids. */
        entry_need(entry, NEED_RESULT, NULL);
        if (pending->wait.partial)
            return NEVER;
    } else if (pending->wait.partial) {
        return late ? begin_partial_result(pending) : pending->deadline;
    }
    return late || dataset->state == DATASET_FAILING ? fail_wait(pending) : pending->deadline;
}
