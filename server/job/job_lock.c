#include "server/job/job_lock.h"

#include "server/dataset/state.h"
#include "server/dataset/work.h"
#include "server/job/dataset_events.h"
#include "server/job/retention.h"

/* Applies to a dataset the outcome of loading its rows or assembling its result in the background.
 * If the journal proved damaged, the ranks that have the dataset open are marked as lost. Needs the
 * job's lock. */
static void apply_work_outcome(struct dataset_entry *entry, struct dataset_work *work)
{
    struct dataset *dataset = &entry->dataset;
    struct dataset_event damaged;
    entry_check_writes(entry, NULL); /* this outdates a build that the failure has stopped */
    dataset_end_work(dataset, work, &damaged);
    entry_apply(entry, &damaged, NULL);
    if (damaged.type != EVENT_NONE)
        entry_lose_open_participants(entry, MUSTER_E_INCOMPLETE, LOSS_BY_DAMAGE);
    entry_apply(entry, &work->event, NULL);
}

/* On a pool thread: loads a dataset's rows and assembles its results until nothing more is wanted.
 * Then evicts older datasets of the same name from memory, and drops the task's references to the
 * dataset and the job. */
static void run_dataset_task(struct task *task)
{
    struct dataset_entry *entry = CONTAINER_OF(task, struct dataset_entry, task);
    struct job *job = entry->job;
    job_lock(job);
    while (dataset_has_work(&entry->dataset)) {
        struct dataset_work work;
        dataset_begin_work(&entry->dataset, &work);
        job_unlock(job);
        dataset_run_work(entry->dataset.spec, &work, job->aggregator->pool);
        job_lock(job);
        apply_work_outcome(entry, &work);
    }
    entry->task_submitted = false;
    /* Before anyone hears, so that the next pass finds the memory that older ones had. */
    if (entry->dataset.state != DATASET_REMOVED)
        retention_evict(entry->name_group, INT64_MIN);
    job_unlock(job);
    entry_unreference(entry);
    job_unreference(job);
}

int entry_load_now(struct dataset_entry *entry, struct muster_error *error)
{
    struct dataset_work work;
    job_lock(entry->job);
    entry->task_submitted = true; /* so that the pool is not given the same work */
    entry_apply(entry, &(struct dataset_event){EVENT_ROWS_WANTED}, NULL);
    dataset_begin_work(&entry->dataset, &work);
    job_unlock(entry->job);
    dataset_run_work(entry->dataset.spec, &work, NULL);
    job_lock(entry->job);
    entry->task_submitted = false;
    apply_work_outcome(entry, &work);
    job_unlock(entry->job);
    return error_copy(error, &work.error);
}

/* Queues a task on the thread pool that loads the rows or assembles the results that the dataset
 * entry `argument` is waiting for. */
static void submit_dataset_task(void *argument)
{
    struct dataset_entry *entry = argument;
    entry->task.run = run_dataset_task;
    pool_submit(entry->job->aggregator->pool, &entry->task);
}

/* Copies a closed dataset's rows from memory to the spill file, and returns whether that failed.
 * Needs the job's lock, and releases it meanwhile. */
static bool spill_rows(struct dataset_entry *entry)
{
    struct spill_file *file = &entry->job->aggregator->spill_file;
    struct dataset_spill spill;
    struct muster_error error;
    dataset_begin_spill(&entry->dataset, &spill);
    job_unlock(entry->job);
    bool failed = dataset_run_spill(&spill, file, &error) != 0;
    if (failed && !file->is_failing)
        log_event(LOG_INFO, "the rows of older datasets stay in memory: %s", error.message);
    file->is_failing = failed;
    job_lock(entry->job);
    dataset_end_spill(&entry->dataset, &spill);
    return failed;
}

/* On the disk's sync thread: spills a dataset's rows, unless they have gone or been reopened since
 * that was asked for, and has them evicted. Drops the task's references to it and the job. */
static void run_spill_task(struct task *task)
{
    struct dataset_entry *entry = CONTAINER_OF(task, struct dataset_entry, spill_task);
    struct job *job = entry->job;
    job_lock(job);
    bool failed =
        dataset_is_closed(&entry->dataset) && entry->dataset.rows.store && spill_rows(entry);
    entry->spill_state = SPILL_NONE;
    if (entry->dataset.state != DATASET_REMOVED)
        retention_end_spill(entry, failed);
    job_unlock(job);
    entry_unreference(entry);
    job_unreference(job);
}

/* Queues the spilling of the dataset entry `argument`. It is kept off the pool, so that no result
 * waits for the disk. */
static void submit_spill_task(void *argument)
{
    struct dataset_entry *entry = argument;
    entry->spill_task.run = run_spill_task;
    pool_submit(entry->job->aggregator->disk->sync_pool, &entry->spill_task);
}

/* Acts on a dataset's recent changes: starts any loading of rows or assembling of results that it
 * needs, on the thread pool, and wakes the clients that wait for it if they may now have an
 * answer. */
static void carry_out_effects(struct dataset_entry *entry)
{
    if (!entry->task_submitted && dataset_has_work(&entry->dataset)) {
        entry->task_submitted = true;
        job_reference(entry->job);
        after_unlock(submit_dataset_task, entry_reference(entry));
    }
    if (entry->spill_state == SPILL_WANTED) {
        entry->spill_state = SPILL_SUBMITTED;
        job_reference(entry->job);
        after_unlock(submit_spill_task, entry_reference(entry));
    }
    if (entry->effects & EFFECT_WAKE) {
        for (const struct dataset_waiter *waiter = entry->waiters; waiter; waiter = waiter->next)
            waker_wake(waiter->waker);
        waker_wake(entry->job->aggregator->ticker);
    }
    entry->effects = 0;
}

void job_unlock(struct job *job)
{
    while (job->with_effects) {
        struct dataset_entry *entry = job->with_effects;
        entry_set_listed(entry, LIST_WITH_EFFECTS, false);
        carry_out_effects(entry);
        entry_unreference(entry);
    }
    lock_release(&job->lock);
}
