/* Decides when a wait for a dataset is over, and with what. */
#include <inttypes.h>

#include "common/base/text.h"
#include "server/connection/pending.h"
#include "server/job/retention.h"

static void fail_wait(struct pending_request *pending, bool cannot_complete)
{
    const struct dataset *dataset = pending->handle.dataset;
    struct unfinished_ranks unfinished = {0};
    unfinished_ranks_take(&unfinished, dataset);
    const char *who =
        unfinished.text.size ? buffer_text(&unfinished.text) : "its metrics are being computed";
    if (cannot_complete)
        error_set(&pending->error, MUSTER_E_INCOMPLETE, "%s is incomplete: %s", dataset->title,
                  who);
    else
        error_set(&pending->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, with %" PRId64 " row%s so far: %s", dataset->title,
                  dataset->rows, plural((uint64_t)dataset->rows), who);
    unfinished_ranks_free(&unfinished);
}

static int64_t done(struct pending_request *pending)
{
    pending->state = PENDING_DONE;
    return NEVER;
}

static int64_t review_sealed(struct pending_request *pending, bool late)
{
    struct dataset *dataset = pending->handle.dataset;
    bool wanted = !pending->wait.unpublished && !dataset->outcome->code;
    const char *promised = wanted ? promises_outstanding(dataset) : NULL;
    if (promised && !late)
        return pending->deadline;
    if (promised && !pending->wait.partial)
        error_set(&pending->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, which is sealed: metric \"%s\" is being computed",
                  dataset->title, promised);
    pending->handle.kind = HANDLE_RESULT;
    pending->handle.rows_digest = dataset->rows_digest;
    pending->handle.result = result_reference(dataset->result);
    pending->outcome = result_summary_reference(dataset->outcome);
    return done(pending);
}

static int64_t begin_peek(struct pending_request *pending)
{
    struct dataset *dataset = pending->handle.dataset;
    if (dataset_need(dataset, WANT_ROWS, NULL) == RETRY_AFTER_TASK)
        return NEVER;
    pending->handle.kind = HANDLE_PEEK;
    pending->handle.rows_digest = dataset->rows_digest;
    pending->handle.result = result_snapshot(dataset, false);
    if (!pending->handle.result) {
        (void)FAIL_MEMORY(&pending->error);
        return done(pending);
    }
    pending_start(pending);
    return NEVER;
}

int64_t wait_review(struct pending_request *pending, int64_t now)
{
    struct dataset *dataset = pending->handle.dataset;
    bool late = now >= pending->deadline;
    if (dataset->outcome)
        return review_sealed(pending, late);
    if (retention_check_rows(dataset, &pending->error) != 0 ||
        error_copy(&pending->error, &dataset->failure) != 0)
        return done(pending);

    bool closed = dataset_is_closed(dataset);
    bool cannot_complete = dataset_cannot_complete(dataset);
    if (closed)
        dataset_want(dataset, WANT_RESULT);
    if (pending->wait.partial && closed)
        return NEVER; /* its result is on the way, sooner than a snapshot would be */
    if (pending->wait.partial)
        return late ? begin_peek(pending) : pending->deadline;
    /* Once it is closed, the result also names the missing ids. */
    if (!late && (!cannot_complete || closed))
        return pending->deadline;
    fail_wait(pending, cannot_complete);
    return done(pending);
}
