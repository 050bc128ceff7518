#include "server/dataset/dataset.h"

#include <stdlib.h>

#include "server/dataset/result.h"

int dataset_init(struct dataset *dataset, struct job_context *job, struct launch *launch,
                 struct dataset_spec *spec, struct journal_file log, struct muster_error *error)
{
    *dataset = (struct dataset){
        job,
        launch,
        spec,
        DATASET_OPEN,
        .members = {.participants = calloc(spec->world_size, sizeof(struct participant *)),
                    .overdue_as_of = spec->opened_at,
                    .first_finished_at = NEVER,
                    .extra_rank = -1},
        .rows = {.location = ROWS_ON_DISK, .expected = -1, .dropped_from = NO_FAILURE, .log = log},
        .retention = {.closed_at = NEVER, .loaded_until = INT64_MIN},
    };
    lock_init(&dataset->rows.lock, LOCK_ROWS);
    return dataset->members.participants ? 0 : FAIL_MEMORY(error);
}

void dataset_unload_rows(struct dataset *dataset)
{
    result_unreference(dataset->results.whole);
    result_unreference(dataset->results.resumed);
    store_unreference(dataset->rows.store);
    dataset->results.whole = dataset->results.resumed = NULL;
    dataset->rows.store = NULL;
}

void dataset_drop_rows(struct dataset *dataset)
{
    struct participant **participants = dataset->members.participants;
    dataset_unload_rows(dataset);
    spilled_rows_unreference(dataset->rows.spilled);
    dataset->rows.spilled = NULL;
    if (!participants)
        return;
    for (uint32_t rank = 0; rank < dataset->spec->world_size; rank++)
        participant_unreference(participants[rank]);
    free((void *)participants);
    dataset->members.participants = NULL;
    metric_list_free(&dataset->results.metrics);
    dataset->job->bytes -= dataset->rows.totals.bytes;
    dataset->rows.totals.bytes = 0;
}

void dataset_destroy(struct dataset *dataset)
{
    dataset_drop_rows(dataset);
    result_summary_unreference(dataset->results.summary);
    result_summary_unreference(dataset->results.saved_summary);
    promises_free(dataset->results.promises);
    journal_close(&dataset->rows.log);
    buffer_free(&dataset->rows.resumed_files);
    free(dataset->rows.damage);
    free(dataset->results.failure_message);
    lock_destroy(&dataset->rows.lock);
    dataset_spec_unreference(dataset->spec);
}

struct row_totals dataset_read_totals(struct dataset *dataset)
{
    lock_acquire(&dataset->rows.lock);
    struct row_totals totals = dataset->rows.totals;
    lock_release(&dataset->rows.lock);
    return totals;
}

bool dataset_uses_rows_file(const struct dataset *dataset, uint64_t file)
{
    const struct buffer *resumed_files = &dataset->rows.resumed_files;
    for (size_t i = resumed_files->size / sizeof file; i-- > 0;)
        if (((const uint64_t *)resumed_files->data)[i] == file)
            return true;
    return dataset->rows.log.id.number == file;
}
