#include "server/dataset/work.h"

#include "server/dataset/load.h"
#include "server/dataset/result.h"
#include "server/store/spill.h"

void dataset_begin_work(struct dataset *dataset, struct dataset_work *work)
{
    const struct dataset_results *results = &dataset->results;
    *work = (struct dataset_work){.version = results->version};
    if (dataset->rows.location == ROWS_LOADING) {
        work->event.type = EVENT_LOADED;
        work->log = dataset->rows.log; /* no rank can push, so no lock is needed */
        work->spilled = dataset->rows.spilled;
    } else if (results->wants_resumed) {
        work->event.type = EVENT_RESUMED_BUILT;
        work->event.result = result_snapshot(dataset, true);
    } else {
        work->event.type = EVENT_BUILT;
        work->event.result = result_snapshot(dataset, false);
        work->saves_summary = dataset->job->journal && !results->summary;
        work->saved_summary = result_summary_reference(results->saved_summary);
    }
}

/* Loads a dataset's rows from disk, or builds its result, as `work` says. */
static int run_step(const struct dataset_spec *spec, struct dataset_work *work, struct pool *pool,
                    struct muster_error *error)
{
    struct dataset_event *event = &work->event;
    if (work->spilled)
        return load_spilled_rows(spec, work->spilled, &event->store, error);
    if (event->type == EVENT_LOADED)
        return load_rows(spec, &work->log, &event->store, &work->damage, error);
    if (!event->result)
        return FAIL_MEMORY(error);
    TRY(result_build(event->result, pool, error));
    if (work->saves_summary)
        event->summary_record =
            result_summary_to_record(event->result->summary, work->saved_summary);
    return 0;
}

void dataset_run_work(const struct dataset_spec *spec, struct dataset_work *work, struct pool *pool)
{
    work->error.code = run_step(spec, work, pool, &work->error);
    result_summary_unreference(work->saved_summary);
}

void dataset_end_work(const struct dataset *dataset, struct dataset_work *work,
                      struct dataset_event *damaged)
{
    struct dataset_event *event = &work->event;
    event->outdated = event->type == EVENT_BUILT && work->version != dataset->results.version;
    *damaged = (struct dataset_event){EVENT_NONE};
    if (!work->error.code && work->damage.message[0] &&
        dataset_prepare_damage(dataset, work->damage.message, damaged, &work->error) != 0)
        *damaged = (struct dataset_event){EVENT_NONE};
    if (work->error.code) {
        event->type = EVENT_BUILD_ERROR;
        event->number = work->error.code;
        event->text = work->error.message;
    }
}

void dataset_begin_spill(const struct dataset *dataset, struct dataset_spill *spill)
{
    struct store *store = store_reference(dataset->rows.store);
    *spill = (struct dataset_spill){store, dataset->rows.totals.digest, dataset->rows.dropped_from};
    buffer_append(&spill->chunks, store->chunks, store->chunk_count * sizeof *store->chunks);
}

int dataset_run_spill(struct dataset_spill *spill, struct spill_file *file,
                      struct muster_error *error)
{
    if (spill->chunks.failed)
        return FAIL_MEMORY(error);
    store_sync(spill->store);
    TRY(store_check_writes(spill->store, spill->dropped_from, error));
    return spill_write(file, (const struct stored_chunk *)spill->chunks.data,
                       spill->chunks.size / sizeof(struct stored_chunk), &spill->spilled, error);
}

void dataset_end_spill(struct dataset *dataset, struct dataset_spill *spill)
{
    if (dataset_is_closed(dataset) && dataset->rows.store == spill->store &&
        dataset->rows.totals.digest == spill->digest)
        dataset->rows.spilled = spill->spilled;
    else
        spilled_rows_unreference(spill->spilled);
    buffer_free(&spill->chunks);
    store_unreference(spill->store);
}
