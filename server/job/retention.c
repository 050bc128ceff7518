#include "server/job/retention.h"

#include <inttypes.h>

#include "server/base/log.h"
#include "server/dataset/result.h"
#include "server/job/session.h"

static bool is_done_with(const struct dataset *dataset)
{
    return dataset_is_closed(dataset) && !dataset->busy && !promises_outstanding(dataset);
}

/* A result that a worker merely holds must not hold the rows. With a journal, one that could not
 * be assembled again does, since nothing may be lost. */
static void take_result(struct handle *handle)
{
    const struct dataset *dataset = handle->dataset;
    bool irreplaceable = dataset->log.journal && !dataset->removed_by &&
                         handle->kind != HANDLE_RESUMED &&
                         handle->rows_digest != dataset->rows_digest;
    if (irreplaceable)
        return;
    result_unreference(handle->result);
    handle->result = NULL;
}

static void take_from_handles(const struct dataset *dataset)
{
    for (struct session *session = dataset->job->sessions; session; session = session->next) {
        for (size_t i = 0; i < session->handle_count; i++) {
            struct handle *handle = &session->handles[i];
            if (handle->dataset != dataset)
                continue;
            take_result(handle);
            if (dataset->removed_by)
                session_record_release(session, handle);
        }
    }
}

static bool is_among_last(const struct dataset *dataset, uint64_t count)
{
    uint64_t newer = 0;
    for (const struct dataset *at = dataset->job->datasets; at != dataset && newer < count;
         at = at->next)
        newer += dataset_is_closed(at) && strcmp(at->name, dataset->name) == 0;
    return newer < count;
}

int64_t retention_trim(struct job *job, int64_t now)
{
    const struct aggregator *aggregator = job->aggregator;
    int64_t next = NEVER;
    for (struct dataset *dataset = job->datasets; dataset && aggregator->policy.max_in_memory;
         dataset = dataset->next) {
        if (!dataset->store || dataset->used || !is_done_with(dataset) ||
            (!aggregator->journal && !dataset->outcome) ||
            is_among_last(dataset, aggregator->policy.max_in_memory))
            continue;
        if (now < dataset->loaded_until) {
            next = MIN(next, dataset->loaded_until);
            continue;
        }
        take_from_handles(dataset);
        if (aggregator->journal)
            dataset_unload(dataset);
        else
            dataset_drop_rows(dataset);
    }
    return next;
}

bool job_needs_rows(const struct job *job, uint64_t file)
{
    for (const struct dataset *dataset = job->datasets; dataset; dataset = dataset->next)
        if (dataset->log.id.number == file || dataset_keeps_from(dataset, file))
            return true;
    return false;
}

static void remove_rows_unless_needed(const struct job *job, uint64_t file)
{
    if (!job_needs_rows(job, file))
        journal_remove(job->aggregator->journal, (struct file_id){file, FILE_ROWS});
}

/* In this order, a recovery finds either the whole dataset, or files that nothing needs. */
static void remove_files(struct dataset *dataset)
{
    uint64_t number = dataset->log.id.number;
    journal_remove(dataset->log.journal, (struct file_id){number, FILE_LABEL});
    journal_discard(&dataset->log);
    remove_rows_unless_needed(dataset->job, number);
    for (size_t i = 0; i < dataset->resumed_files.size / sizeof number; i++)
        remove_rows_unless_needed(dataset->job, ((const uint64_t *)dataset->resumed_files.data)[i]);
}

static void remove_dataset(struct dataset **at, const char *remover)
{
    struct dataset *dataset = *at;
    struct job *job = dataset->job;
    log_about(LOG_INFO, dataset_topic(dataset, "dataset_removed"), "%s was removed by %s",
              dataset->title, remover);
    *at = dataset->next;
    job->dataset_count--;
    dataset->next = job->removed;
    job->removed = dataset;
    dataset->removed_by = remover;
    take_from_handles(dataset);
    dataset_drop_rows(dataset);
    result_summary_unreference(dataset->outcome);
    dataset->outcome = NULL;
    if (dataset->log.journal)
        remove_files(dataset);
    dataset_wake_waiters(dataset);
}

struct muster_removal retention_remove(struct job *job, const struct attach_request *request)
{
    struct muster_removal removed = {0};
    for (struct dataset **at = &job->datasets; *at;) {
        bool matches = dataset_matches(*at, request);
        if (matches && is_done_with(*at)) {
            removed.datasets++;
            removed.bytes += (*at)->bytes;
            remove_dataset(at, "`muster rm`");
        } else {
            removed.spared += matches;
            at = &(*at)->next;
        }
    }
    aggregator_wake(job->aggregator);
    return removed;
}

int retention_make_room(struct job *job, struct muster_error *error)
{
    uint64_t quota = job->aggregator->policy.job_datasets;
    if (!quota || job->dataset_count < quota)
        return 0;
    struct dataset **oldest = NULL;
    for (struct dataset **at = &job->datasets; *at; at = &(*at)->next)
        if (!(*at)->participants)
            oldest = at;
    if (!oldest)
        return FAIL(error, MUSTER_E_LIMIT,
                    "job \"%s\" has its quota of %" PRIu64
                    " datasets; make room with `muster rm`, or raise --job-datasets",
                    job->name, quota);
    remove_dataset(oldest, "the quota that --job-datasets sets");
    return 0;
}

int retention_check_rows(const struct dataset *dataset, struct muster_error *error)
{
    const struct aggregator *aggregator = dataset->aggregator;
    if (dataset->removed_by)
        return FAIL(error, MUSTER_E_NOT_FOUND, "%s was removed by %s", dataset->title,
                    dataset->removed_by);
    if (!dataset->participants)
        return FAIL(
            error, MUSTER_E_NOT_FOUND,
            "the rows of %s were removed, since the aggregator keeps those of only the last "
            "%" PRIu64 " of each name; read them sooner, or raise %s",
            dataset->title, aggregator->policy.max_in_memory,
            aggregator->embedded ? "MUSTER_KEEP" : "its --keep, or give it a --data-dir");
    return 0;
}

/* The times that only the tick knows. */
static void stamp(struct dataset *dataset, int64_t now)
{
    const struct aggregator *aggregator = dataset->aggregator;
    if (dataset->used && !dataset->busy) {
        dataset->used = false;
        dataset->loaded_until = now + aggregator->lease_ms;
    }
    if (dataset->closed_at == NEVER && dataset_is_closed(dataset)) {
        dataset->closed_at = now;
        record_event(dataset, RECORD_CLOSED,
                     (struct event_record){.number = now + aggregator->epoch_ms}, NULL);
    }
}

static int64_t remove_old_datasets(struct job *job, int64_t job_ends_at, int64_t now)
{
    int64_t retain_ms = job->aggregator->policy.retain_ms;
    int64_t next = NEVER;
    for (struct dataset **at = &job->datasets; *at;) {
        stamp(*at, now);
        bool done_with = is_done_with(*at);
        int64_t due = retain_ms && done_with ? (*at)->closed_at + retain_ms : NEVER;
        if (due <= now) {
            remove_dataset(at, "--retain");
        } else if (done_with && job_ends_at <= now && !job->aggregator->journal) {
            remove_dataset(at, "--expire");
        } else {
            next = MIN(next, due);
            at = &(*at)->next;
        }
    }
    return next;
}

/* The last reference may be dropped outside the lock, so it is looked for again in a while. */
static int64_t free_removed(struct job *job, int64_t now)
{
    for (struct dataset **at = &job->removed; *at;) {
        struct dataset *dataset = *at;
        if (dataset->references) {
            at = &dataset->next;
            continue;
        }
        *at = dataset->next;
        dataset_free(dataset);
    }
    return job->removed ? now + job->aggregator->lease_ms : NEVER;
}

static int64_t end_of(struct job *job, int64_t now)
{
    int64_t expire_ms = job->aggregator->policy.expire_ms;
    if (job->sessions || !expire_ms)
        return NEVER;
    job->idle_since = MIN(job->idle_since, now);
    return job->idle_since + expire_ms;
}

int64_t retention_tick(struct aggregator *aggregator, int64_t now)
{
    int64_t next = NEVER;
    for (struct job **at = &aggregator->jobs; *at;) {
        struct job *job = *at;
        int64_t ends_at = end_of(job, now);
        int64_t dues[4] = {ends_at > now ? ends_at : NEVER};
        dues[1] = remove_old_datasets(job, ends_at, now);
        dues[2] = retention_trim(job, now);
        dues[3] = free_removed(job, now);
        for (size_t i = 0; i < COUNT_OF(dues); i++)
            next = MIN(next, dues[i]);
        if (ends_at > now || job->datasets || job->removed) {
            at = &job->next;
            continue;
        }
        *at = job->next;
        if (job->launches)
            journal_discard(&job->launches->log);
        job_free(job);
    }
    return next;
}
