/* The actions that corrupt the journal. */
#include <inttypes.h>

#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"
#include "tests/support/c/memory_disk.h"

/* Within the body of a file's first record. */
enum { FIRST_RECORD_OFFSET = 30 };

/* Asks for the dataset's resumed rows, for which all its rows are loaded. */
static void load_rows(struct model_worker *worker, const struct model_dataset *dataset)
{
    struct attach_request attach = {++worker->last_handle, dataset->terms.name, dataset->terms.step,
                                    dataset->generation};
    struct request *request = process_new_request(worker->process, REQUEST_ATTACH);
    struct codec body = codec_writer(&request->body);
    attach_request_codec(&body, &attach);
    drive_request(worker->process, request);
    struct wait_request resumed = {attach.handle, ++worker->last_handle};
    do {
        request_free(request);
        request = process_new_request(worker->process, REQUEST_RESUMED);
        body = codec_writer(&request->body);
        wait_request_codec(&body, &resumed);
        drive_request(worker->process, request);
    } while (failed_by_starved_task(request, 0));
    REQUIRE(!request->error.code, "a damaged dataset cannot be read: %s", request->error.message);
    request_free(request);
}

void damage_reveal(struct model_worker *worker)
{
    for (size_t i = 0; i < model.dataset_count; i++)
        if (model.datasets[i].damaged && !model.datasets[i].removed)
            load_rows(worker, &model.datasets[i]);
}

/* Until the damage is found, queries see the restart alone. */
static void kill_for_damage(void)
{
    scenario.may_damage = false;
    server_kill();
    model_restart();
    model_review(model.period);
    queries_note_model();
}

/* The tag of a stored row, or -1. */
static int64_t choose_stored_tag(void)
{
    const struct model_dataset *dataset = choose_dataset();
    struct row_list stored = {0};
    if (dataset && !dataset->removed)
        model_stored_rows(dataset, &stored);
    return stored.count ? stored.rows[roll(stored.count)].tag : -1;
}

static void corrupt_push(int64_t tag)
{
    world_trace("the push of tag %" PRId64 " is damaged", tag);
    REQUIRE(memory_disk_corrupt_bytes(server_disk(), &tag, sizeof tag), "a row is in no file");
    model_damage_push(tag);
}

bool act_damage_rows(void)
{
    struct model_worker *worker = choose_worker(false);
    int64_t tag = choose_stored_tag();
    if (!scenario.may_damage || !worker || tag < 0 || !restart_is_possible())
        return false;
    world_count("rows damaged in a restart");
    kill_for_damage();
    corrupt_push(tag);
    drive_until_quiet();
    damage_reveal(worker);
    return true;
}

/* Whether the dataset's rows are sure to be out of memory after an idle time. A result that a
 * worker holds may keep them mapped. */
static bool will_be_evicted(const struct model_dataset *dataset)
{
    for (size_t i = 0; i < model.worker_count; i++) {
        for (size_t j = 0; j < MAX_WORKER_HANDLES; j++) {
            const struct model_handle *handle = &model.workers[i].handles[j];
            if (handle->number && handle->dataset == dataset && handle->kind >= RESULT)
                return false;
        }
    }
    return model_is_past_keep(dataset);
}

/* Only of rows that are not mapped, since nothing checks those again. */
bool act_damage_evicted_rows(void)
{
    struct model_worker *worker = choose_worker(false);
    int64_t tag = choose_stored_tag();
    if (!scenario.may_damage || !model.options.has_journal || !worker || tag < 0 ||
        !tasks_are_idle())
        return false;
    for (const struct model_dataset *dataset = model.datasets;
         dataset < model.datasets + model.dataset_count; dataset++)
        if (!dataset->removed && model_stores_push(dataset, tag) && !will_be_evicted(dataset))
            return false;
    world_count("rows damaged after eviction");
    scenario.may_damage = false;
    idle_to_next_period(true);
    corrupt_push(tag);
    damage_reveal(worker);
    return true;
}

/* Not of a dataset that a session has opened, since that session would be lost with the records. */
bool act_damage_records(void)
{
    struct model_worker *worker = choose_worker(false);
    struct model_dataset *dataset = choose_dataset();
    if (!scenario.may_damage || !worker || !dataset || dataset->removed || !restart_is_possible())
        return false;
    for (size_t i = 0; i < model.worker_count; i++)
        if (model_has_opened(&model.workers[i], dataset))
            return false;
    size_t older_files = 0;
    for (const struct model_dataset *older = model.datasets; older < dataset; older++)
        older_files += !older->removed;
    world_trace("the records of dataset %td are to be damaged", dataset - model.datasets);
    world_count("damaged records");
    kill_for_damage();
    memory_disk_corrupt_file(server_disk(), ".dataset", older_files, FIRST_RECORD_OFFSET);
    model_damage_all_records(dataset);
    drive_until_quiet();
    damage_reveal(worker);
    return true;
}
