/* Decides when a dataset has all that it will get, and has it assembled then. */
#include "server/dataset/saved_summary.h"
#include "server/job/retention.h"
#include "server/job/session.h"

static uint32_t hopeful_ranks(const struct dataset *dataset)
{
    return dataset->launch->world_size - dataset->joined - dataset->overdue;
}

bool dataset_is_closed(const struct dataset *dataset)
{
    return dataset->open == 0 && (dataset->joined == dataset->ranks || !hopeful_ranks(dataset));
}

bool dataset_cannot_complete(const struct dataset *dataset)
{
    return dataset->lost || dataset->extra_rank >= 0 || dataset->damage ||
           dataset->joined + hopeful_ranks(dataset) < dataset->ranks;
}

void dataset_wake_waiters(const struct dataset *dataset)
{
    for (struct session *session = dataset->job->sessions; session; session = session->next)
        if (session->waiting)
            session->waker->wake(session->waker);
}

/* Lets go of the lock meanwhile. Gives NULL after a failure. */
static int build(struct dataset *dataset, bool only_resumed, struct result **out,
                 struct muster_error *error)
{
    struct aggregator *aggregator = dataset->aggregator;
    struct result *result = result_snapshot(dataset, only_resumed);
    pthread_mutex_unlock(&aggregator->lock);
    int status = result ? result_build(result, aggregator->pool, error) : FAIL_MEMORY(error);
    if (status != 0) {
        result_unreference(result);
        result = NULL;
    }
    pthread_mutex_lock(&aggregator->lock);
    *out = result;
    return status;
}

/* If the dataset changes meanwhile, this comes to nothing. */
static int assemble(struct dataset *dataset, struct muster_error *error)
{
    uint64_t version = dataset->version;
    struct result *result;
    int status = build(dataset, false, &result, error);
    if (version != dataset->version) {
        result_unreference(result);
        return 0;
    }
    TRY(status);
    dataset->result = result;
    if (!dataset->outcome) {
        dataset->outcome = result_summary_reference(result->outcome);
        saved_summary_write(dataset);
        announce_outcome(dataset);
    }
    return 0;
}

static int provide(struct dataset *dataset, struct muster_error *error)
{
    if (!dataset->store)
        TRY(dataset_load(dataset, error));
    for (;;) {
        if (dataset->wants & WANT_RESUMED && !dataset->kept)
            TRY(build(dataset, true, &dataset->kept, error));
        else if (dataset->wants & WANT_RESULT && !dataset->result && dataset_is_closed(dataset))
            TRY(assemble(dataset, error));
        else
            return 0;
    }
}

static void run_on_pool(struct task *task)
{
    struct dataset *dataset = CONTAINER_OF(task, struct dataset, task);
    struct aggregator *aggregator = dataset->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    struct muster_error error;
    if (provide(dataset, &error) != 0) {
        error_set(&dataset->failure, error.code, "cannot assemble %s, whose rows are kept: %s",
                  dataset->title, error.message);
        announce_failure(dataset);
    }
    dataset->wants = 0;
    dataset->busy = false;
    /* Before anyone hears, so that the next pass finds the room that older ones had. */
    retention_trim(dataset->job, INT64_MIN);
    dataset_wake_waiters(dataset);
    aggregator_wake(aggregator);
    pthread_mutex_unlock(&aggregator->lock);
}

void dataset_want(struct dataset *dataset, enum want want)
{
    dataset->wants |= want;
    dataset->failure.code = 0;
    dataset->used |= !dataset->store;
    if (dataset->busy)
        return;
    dataset->busy = true;
    dataset->task.run = run_on_pool;
    pool_submit(dataset->aggregator->pool, &dataset->task);
}

int dataset_need(struct dataset *dataset, enum want want, struct muster_error *error)
{
    TRY(retention_check_rows(dataset, error));
    bool to_hand = dataset->store && (want != WANT_RESUMED || dataset->kept) &&
                   (want != WANT_RESULT || dataset->result || !dataset_is_closed(dataset));
    if (to_hand)
        return 0;
    dataset_want(dataset, want);
    return RETRY_AFTER_TASK;
}

void dataset_changed(struct dataset *dataset)
{
    dataset->version++;
    result_unreference(dataset->result);
    result_summary_unreference(dataset->outcome);
    result_summary_unreference(dataset->saved_summary);
    dataset->result = NULL;
    dataset->outcome = dataset->saved_summary = NULL;
    dataset->failure.code = 0;
    promises_reset(dataset);
    bool closed = dataset_is_closed(dataset);
    /* Rows that are only in the journal stay there until someone asks. And while it was being
     * assembled, waiters with a partial result in mind had no deadline. */
    if (closed && dataset->store)
        dataset_want(dataset, WANT_RESULT);
    else if (closed || dataset_cannot_complete(dataset) || dataset->busy)
        dataset_wake_waiters(dataset);
}

int64_t dataset_review(struct dataset *dataset, int64_t now)
{
    if (!dataset->participants)
        return NEVER;
    int64_t next = NEVER;
    uint32_t overdue = 0;
    for (uint32_t rank = 0; dataset->joined < dataset->ranks && rank < dataset->launch->world_size;
         rank++) {
        if (dataset->participants[rank])
            continue;
        int64_t hope_ends_at = rank_join_deadline(dataset, rank);
        if (hope_ends_at <= now)
            overdue++;
        else
            next = MIN(next, hope_ends_at);
    }
    dataset->reviewed_at = now;
    /* A process that starts after this is a rerun, and not a rank that was merely late. */
    if (overdue && dataset->launch->world_size - overdue < dataset->ranks)
        dataset->launch->first_loss_at = MIN(dataset->launch->first_loss_at, now);
    if (overdue != dataset->overdue) {
        /* A restart waits for absent ranks anew. Unless one joins, it ends as it did before. */
        struct result_summary *saved_summary = result_summary_reference(dataset->saved_summary);
        dataset->overdue = overdue;
        dataset_changed(dataset);
        dataset->saved_summary = saved_summary;
    }
    return next;
}
