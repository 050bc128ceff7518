/* Decides when a dataset has all that it will get, and has it assembled then. */
#include <inttypes.h>

#include "server/base/log.h"
#include "server/core/result.h"
#include "server/core/session.h"

static uint32_t hopeful_ranks(const struct dataset *dataset)
{
    return dataset->launch->world_size - dataset->joined - dataset->overdue;
}

bool dataset_is_settled(const struct dataset *dataset)
{
    return dataset->open == 0 && (dataset->joined == dataset->ranks || !hopeful_ranks(dataset));
}

bool dataset_is_doomed(const struct dataset *dataset)
{
    return dataset->lost || dataset->extra_rank >= 0 ||
           dataset->joined + hopeful_ranks(dataset) < dataset->ranks;
}

void dataset_wake_waiters(const struct dataset *dataset)
{
    for (struct session *session = dataset->job->sessions; session; session = session->next)
        if (session->waiting)
            session->waker->wake(session->waker);
}

static void log_outcome(const struct dataset *dataset)
{
    const struct result *result = dataset->result;
    const char *job = dataset->job->name;
    if (!result)
        log_event(LOG_WARNING, "job \"%s\": %s", job, dataset->assembly_error.message);
    else if (result->verdict.code)
        log_event(LOG_WARNING, "job \"%s\": %s", job, result->verdict.message);
    else
        log_event(LOG_INFO,
                  "job \"%s\": %s is sealed: rows %" PRId64 ", duplicates %" PRId64
                  ", conflicts %" PRId64,
                  job, dataset->title, result->table.row_count, result->table.duplicates,
                  result->table.conflicts);
}

/* Runs on the pool, and again if the dataset changes meanwhile. */
static void assemble(struct task *task)
{
    struct dataset *dataset = CONTAINER_OF(task, struct dataset, assembly);
    struct aggregator *aggregator = dataset->aggregator;
    pthread_mutex_lock(&aggregator->lock);
    while (dataset_is_settled(dataset)) {
        uint64_t version = dataset->version;
        struct result *result = result_snapshot(dataset);
        pthread_mutex_unlock(&aggregator->lock);
        struct muster_error error;
        int status = result ? result_build(result, aggregator->pool, &error) : FAIL_MEMORY(&error);
        pthread_mutex_lock(&aggregator->lock);

        bool current = version == dataset->version;
        if (current && status == 0)
            dataset->result = result;
        else
            result_unreference(result);
        if (!current)
            continue;
        if (status != 0)
            error_set(&dataset->assembly_error, status,
                      "cannot assemble %s, whose rows are kept: %s", dataset->title, error.message);
        log_outcome(dataset);
        dataset_wake_waiters(dataset);
        break;
    }
    dataset->assembling = false;
    pthread_mutex_unlock(&aggregator->lock);
}

void dataset_changed(struct dataset *dataset)
{
    dataset->version++;
    result_unreference(dataset->result);
    dataset->result = NULL;
    dataset->assembly_error.code = 0;
    promises_reset(dataset);
    if (!dataset_is_settled(dataset)) {
        /* While it was being assembled, waiters with a partial result in mind had no deadline. */
        if (dataset_is_doomed(dataset) || dataset->assembling)
            dataset_wake_waiters(dataset);
    } else if (!dataset->assembling) {
        dataset->assembling = true;
        dataset->assembly.run = assemble;
        pool_submit(dataset->aggregator->pool, &dataset->assembly);
    }
}

int64_t dataset_review(struct dataset *dataset, int64_t now)
{
    int64_t next = NEVER;
    uint32_t overdue = 0;
    for (uint32_t rank = 0; dataset->joined < dataset->ranks && rank < dataset->launch->world_size;
         rank++) {
        if (dataset->shards[rank])
            continue;
        int64_t hope_ends_at = roster_hope_ends_at(dataset, rank);
        if (hope_ends_at <= now)
            overdue++;
        else
            next = MIN(next, hope_ends_at);
    }
    dataset->reviewed_at = now;
    if (overdue != dataset->overdue) {
        dataset->overdue = overdue;
        dataset_changed(dataset);
    }
    return next;
}
