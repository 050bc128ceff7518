/* The actions that kill the aggregator, and perhaps damage its journal, before it starts again. */
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/driver.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"
#include "tests/support/c/memory_disk.h"

/* Within the body of a file's first record. */
enum { FIRST_RECORD_OFFSET = 30 };

/* Whether the worker's session has opened that dataset or, for NULL, any. */
static bool has_opened(const struct model_worker *worker, const struct model_dataset *dataset)
{
    for (size_t i = 0; i < MAX_WORKER_HANDLES; i++)
        if (worker->handles[i].member && (!dataset || worker->handles[i].dataset == dataset))
            return true;
    return false;
}

/* A known fault: in a named launch, a restart forgets a handle whose rank has been replaced, and
 * the whole session if that handle had a push. Its process is told that the journal has lost it. */
static bool may_restart(void)
{
    for (size_t i = 0; i < model.worker_count && !scenario.with_known_faults; i++)
        if (model.workers[i].replaced && has_opened(&model.workers[i], NULL))
            return false;
    return model.options.has_journal;
}

/* Damage is found only when the rows are next loaded, and a restart forgets that it was. A peek
 * loads them, so that the aggregator knows of the damage as soon as the model does. */
static void reveal_damage(struct model_worker *worker, const struct model_dataset *dataset)
{
    struct attach_request attach = {++worker->last_handle, dataset->terms.name, dataset->terms.step,
                                    dataset->generation};
    struct request *request = process_new_request(worker->process, REQUEST_ATTACH);
    struct codec body = codec_writer(&request->body);
    attach_request_codec(&body, &attach);
    drive_request(worker, request);
    struct wait_request peek = {attach.handle, ++worker->last_handle, .partial = true};
    do {
        request_free(request);
        request = process_new_request(worker->process, REQUEST_WAIT);
        body = codec_writer(&request->body);
        wait_request_codec(&body, &peek);
        drive_request(worker, request);
    } while (failed_by_starved_task(request, 0));
    REQUIRE(!request->error.code, "a damaged dataset cannot be read: %s", request->error.message);
    request_free(request);
}

/* Starts the aggregator that has been killed. `worker` is any that is running. */
static void restart(struct model_worker *worker)
{
    drive_until_quiet();
    for (size_t i = 0; i < model.dataset_count; i++)
        if (model.datasets[i].damaged && !model.datasets[i].removed)
            reveal_damage(worker, &model.datasets[i]);
}

bool act_restart(void)
{
    struct model_worker *worker = choose_worker(false);
    if (!worker || !may_restart())
        return false;
    server_kill();
    restart(worker);
    return true;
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

bool act_damage_rows(void)
{
    struct model_worker *worker = choose_worker(false);
    const struct model_dataset *dataset = choose_dataset();
    if (!scenario.may_damage || !worker || !dataset || dataset->removed || !may_restart())
        return false;
    struct row_list stored;
    model_stored_rows(dataset, &stored);
    if (!stored.count)
        return false;
    int64_t tag = stored.rows[roll(stored.count)].tag;
    world_trace("a push to dataset %td is to be damaged", dataset - model.datasets);
    world_count("damaged rows");
    kill_for_damage();
    REQUIRE(memory_disk_corrupt_bytes(server_disk(), &tag, sizeof tag), "a row is in no file");
    model_damage_push(tag);
    restart(worker);
    return true;
}

/* Not of a dataset that a session has opened, since that session would be lost with the records. */
bool act_damage_records(void)
{
    struct model_worker *worker = choose_worker(false);
    struct model_dataset *dataset = choose_dataset();
    if (!scenario.may_damage || !worker || !dataset || dataset->removed || !may_restart())
        return false;
    for (size_t i = 0; i < model.worker_count; i++)
        if (has_opened(&model.workers[i], dataset))
            return false;
    size_t older_files = 0;
    for (const struct model_dataset *older = model.datasets; older < dataset; older++)
        older_files += !older->removed;
    world_trace("the records of dataset %td are to be damaged", dataset - model.datasets);
    world_count("damaged records");
    kill_for_damage();
    memory_disk_corrupt_file(server_disk(), ".dataset", older_files, FIRST_RECORD_OFFSET);
    model_damage_all_records(dataset);
    restart(worker);
    return true;
}

/* With a task pending, a query could be answered between the restart and the repeated request. */
void restart_maybe_plan(void)
{
    if (scenario.kills_in_requests && tasks_are_idle() && may_restart() && one_in(10))
        server_kill_at_disk_call(1 + roll(4));
}

void restart_conclude(void)
{
    server_kill_at_disk_call(0);
    if (server_restart_count() > model.restart_count)
        model_restart();
    model.restart_count = server_restart_count();
}
