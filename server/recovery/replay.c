#include "server/recovery/replay.h"

#include "server/job/registry.h"
#include "server/launch/keys.h"

int recovery_find_launch(struct recovery *recovery, const struct launch_record *record,
                         struct job **job, struct launch **launch, struct muster_error *error)
{
    if (strlen(record->job) > MAX_JOB_NAME_BYTES)
        return FAIL(error, MUSTER_E_PROTOCOL, "a job's name is too long");
    *job = registry_find_or_add_job(recovery->aggregator, record->job);
    if (*job) /* no tick runs during a recovery, so the job cannot go */
        job_unreference(*job);
    *launch = NULL;
    if (*job && record->number)
        *launch = launch_find_or_add(&(*job)->launches, record);
    if (!*job || (record->number && !*launch))
        return FAIL_MEMORY(error);
    if (*launch && (*launch)->world_size != record->world_size)
        return FAIL(error, MUSTER_E_PROTOCOL, "two files disagree on a launch's world size");
    return 0;
}

int64_t recovery_local_time(const struct recovery *recovery, int64_t recorded)
{
    int64_t epoch_ms = recovery->aggregator->epoch_ms;
    return MIN(MAX(recorded, 0), recovery->now + epoch_ms) - epoch_ms;
}

int recovery_fill_rank_slot(struct recovery *recovery, struct launch *launch, uint32_t rank,
                            const struct nonce *process, struct muster_error *error)
{
    if (!launch->slots[rank].taken)
        launch_set_slot(launch, rank, DEPARTURE_CLEAN, recovery->now);
    return launch_add_process_key(launch, process, error);
}

struct dataset_entry *recovery_find_dataset(const struct recovery *recovery, uint64_t number)
{
    for (size_t low = 0, high = recovery_dataset_count(recovery); low < high;) {
        size_t middle = low + (high - low) / 2;
        struct dataset_entry *entry = recovery_dataset_at(recovery, middle);
        if (entry->dataset.rows.log.id.number == number)
            return entry;
        if (entry->dataset.rows.log.id.number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}
