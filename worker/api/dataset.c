/* The public calls on a dataset, but for pushes and results: open, expect, flush, finish, abort. */
#include "worker/api/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "common/base/text.h"

enum { DEFAULT_JOIN_TIMEOUT_MS = 10 * 60 * 1000, MAX_REASON_BYTES = 1000 };

/* Frees the memory of a dataset that is no longer on its worker's list. */
static void dataset_destroy(muster_dataset *dataset)
{
    schema_free(&dataset->schema);
    key_spec_free(&dataset->rules.key);
    free(dataset);
}

/* Allocates a dataset with a new handle and the name, key and mask of `open`, and lists it in the
 * worker. The aggregator is not yet told. */
static int dataset_new(muster_worker *worker, const struct open_request *open, muster_dataset **out,
                       struct muster_error *error)
{
    muster_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset || key_spec_copy(&open->key, &dataset->rules.key, error) != 0) {
        free(dataset);
        return FAIL_MEMORY(error);
    }
    dataset->worker = worker;
    dataset->handle = ++worker->last_handle;
    snprintf(dataset->name, sizeof dataset->name, "%s", open->name);
    struct row_rules *rules = &dataset->rules;
    snprintf(rules->mask, sizeof rules->mask, "%s", open->mask ? open->mask : "");
    rules->is_mask_given = open->mask != NULL;
    rules->key_use = open->key.count || open->resume ? KEY_USED : KEY_UNDECIDED;
    dataset->schema = (struct schema){&rules->key, rules->mask};

    pthread_mutex_lock(&worker->shared.lock);
    LL_PREPEND(worker->datasets, dataset);
    pthread_mutex_unlock(&worker->shared.lock);
    *out = dataset;
    return 0;
}

/* Sends a new dataset's OPEN or ATTACH request, waits for the answer, fills in the dataset's info
 * from it, and sets `*out` to the dataset. Frees the request, and after a failure the dataset
 * too. */
static int register_with_aggregator(muster_dataset *dataset, struct request *request,
                                    muster_dataset **out, struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    struct buffer reply;
    int status =
        shared_client_call(&worker->shared, request, worker->shared.timeout_ms, &reply, error);
    if (status != 0) {
        muster_dataset_free(dataset);
        return status;
    }
    struct codec codec = codec_reader(reply.data, reply.size);
    struct opened opened;
    opened_codec(&codec, &opened);
    buffer_free(&reply);
    dataset->info = (struct muster_dataset_info){dataset->name, opened.step, opened.generation,
                                                 opened.leads, opened.inherits_promises};
    *out = dataset;
    return 0;
}

/* Checks muster_open's options, and turns them into an open request, with the defaults filled in
 * but no handle. */
static int build_open_request(const muster_worker *worker, const char *name,
                              const struct muster_open_options *options, struct open_request *open,
                              struct muster_error *error)
{
    int32_t world_size = worker->config.options.world_size;
    if (worker->config.options.reader)
        return FAIL(error, MUSTER_E_INVALID, "a reader cannot open a dataset; use muster_attach");
    if (options->ranks < 0 || options->ranks > world_size)
        return FAIL(error, MUSTER_E_INVALID, "ranks must be from 1 to the world size, %d, not %d",
                    world_size, options->ranks);
    if (options->key_count > MAX_KEY_COLUMNS)
        return FAIL(error, MUSTER_E_LIMIT, "a key may have %d columns, not %zu", MAX_KEY_COLUMNS,
                    options->key_count);
    if (!options->key != !options->key_count)
        return FAIL(error, MUSTER_E_INVALID, "set both key and key_count, or neither");
    if (options->resume && !options->has_step && !options->step)
        return FAIL(
            error, MUSTER_E_INVALID,
            "resume needs an explicit step, such as the checkpoint's, so that rows of other "
            "weights are never carried over");
    *open = (struct open_request){
        .name = name,
        .step = options->step,
        .default_step = !options->has_step && !options->step,
        .key = {.none = options->no_key, .count = options->key_count},
        .expected_rows = options->expected_rows ? options->expected_rows : -1,
        .ranks = (uint32_t)(options->ranks ? options->ranks : world_size),
        .on_conflict = options->on_conflict,
        .join_timeout_ms =
            options->join_timeout_ms ? options->join_timeout_ms : DEFAULT_JOIN_TIMEOUT_MS,
        .metric_count = options->metric_count,
        .metrics = options->metrics,
        .resume = options->resume,
        .mask = options->mask,
    };
    for (size_t i = 0; i < options->key_count; i++)
        open->key.names[i] = options->key[i];
    return open_request_check(open, error);
}

/* Makes a dataset with a new handle, and has the aggregator open it. */
static int send_open(muster_worker *worker, struct open_request open, muster_dataset **out,
                     struct muster_error *error)
{
    muster_dataset *dataset;
    TRY(dataset_new(worker, &open, &dataset, error));
    open.handle = dataset->handle;
    struct request *request = request_new(REQUEST_OPEN, 0);
    if (request) {
        struct codec body = codec_writer(&request->body);
        open_request_codec(&body, &open);
    }
    return register_with_aggregator(dataset, request, out, error);
}

int muster_open(muster_worker *worker, const char *name, const struct muster_open_options *given,
                muster_dataset **out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    struct muster_open_options options;
    TRY(copy_sized_struct(&options, sizeof options, given, "muster_open_options", error));
    struct open_request open;
    TRY(build_open_request(worker, name, &options, &open, error));
    pthread_mutex_lock(&worker->shared.lock);
    int status = open_counts_add(&worker->open_counts, &open, error);
    pthread_mutex_unlock(&worker->shared.lock);
    TRY(status);
    status = send_open(worker, open, out, error);
    /* A refused open does not count, so a corrected one meets the other ranks at their step. */
    if (status != 0 && status != MUSTER_E_TIMEOUT && status != MUSTER_E_INTERRUPTED &&
        status != MUSTER_E_DISCONNECTED) {
        pthread_mutex_lock(&worker->shared.lock);
        open_counts_take_back(&worker->open_counts, &open);
        pthread_mutex_unlock(&worker->shared.lock);
    }
    return status;
}

int muster_attach(muster_worker *worker, const char *name, int64_t step, int64_t generation,
                  muster_dataset **out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    TRY(text_check_name(name, "a dataset's name", error));
    muster_dataset *dataset;
    TRY(dataset_new(worker, &(struct open_request){.name = name}, &dataset, error));
    dataset->state = DATASET_ATTACHED;
    struct request *request = attach_request_new(
        REQUEST_ATTACH, (struct attach_request){dataset->handle, name, step, generation});
    return register_with_aggregator(dataset, request, out, error);
}

int muster_remove(muster_worker *worker, const char *name, int64_t step, int64_t generation,
                  struct muster_removal *out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    if (name)
        TRY(text_check_name(name, "a dataset's name", error));
    struct request *request =
        attach_request_new(REQUEST_REMOVE, (struct attach_request){0, name, step, generation});
    struct buffer reply;
    TRY(shared_client_call(&worker->shared, request, worker->shared.timeout_ms, &reply, error));
    struct codec codec = codec_reader(reply.data, reply.size);
    removed_codec(&codec, out);
    buffer_free(&reply);
    return 0;
}

const struct muster_dataset_info *muster_dataset_info(const muster_dataset *dataset)
{
    return &dataset->info;
}

/* Makes, but does not queue, a request about the dataset that will be held back until its pushes so
 * far are stored. `text` is an ABORT's reason, or NULL. Returns NULL if there is no memory. */
static struct request *request_after_pushes(muster_dataset *dataset, uint32_t type,
                                            const char *text)
{
    return handle_request_new(type, dataset->pushed_to,
                              (struct handle_request){.handle = dataset->handle, .text = text});
}

/* Fails if the dataset has been finished or aborted, or was only attached. */
static int check_open_for_writing(const muster_dataset *dataset, struct muster_error *error)
{
    if (dataset->state != DATASET_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "dataset \"%s\" is not open for writing",
                    dataset->name);
    return 0;
}

int muster_expect(muster_dataset *dataset, int64_t rows, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    if (rows < 0 || rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "expected_rows must be from 0 to %u, not %" PRId64,
                    MAX_DATASET_ROWS, rows);
    TRY(check_open_for_writing(dataset, error));
    struct handle_request body = {.handle = dataset->handle, .number = rows};
    return shared_client_post(&dataset->worker->shared, handle_request_new(REQUEST_EXPECT, 0, body),
                              error);
}

int muster_promise(muster_dataset *dataset, const char *name, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    TRY(text_check_name(name, "a metric's name", error));
    TRY(check_open_for_writing(dataset, error));
    struct handle_request body = {.handle = dataset->handle, .text = name};
    return shared_client_call(&dataset->worker->shared,
                              handle_request_new(REQUEST_PROMISE, 0, body),
                              dataset->worker->shared.timeout_ms, NULL, error);
}

int muster_flush(muster_dataset *dataset, int64_t timeout_ms, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    return shared_client_call(&dataset->worker->shared,
                              request_after_pushes(dataset, REQUEST_FLUSH, NULL),
                              worker_timeout(dataset->worker, timeout_ms), NULL, error);
}

/* Queues the dataset's FINISH or ABORT behind its pushes, as `state` says, and gives the dataset
 * that state. Does nothing unless the dataset is open. It takes push_lock, and does not wait for
 * the answer. */
static int finish_or_abort(muster_dataset *dataset, enum dataset_state state, const char *reason,
                           struct muster_error *error)
{
    muster_worker *worker = dataset->worker;
    TRY(shared_client_lock_pushes(&worker->shared, error));
    int status = 0;
    if (dataset->state == DATASET_OPEN) {
        uint32_t type = state == DATASET_FINISHED ? REQUEST_FINISH : REQUEST_ABORT;
        status =
            shared_client_post(&worker->shared, request_after_pushes(dataset, type, reason), error);
        if (status == 0)
            dataset->state = state;
    }
    pthread_mutex_unlock(&worker->shared.push_lock);
    return status;
}

int muster_finish(muster_dataset *dataset, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    TRY(finish_or_abort(dataset, DATASET_FINISHED, NULL, error));
    if (dataset->state != DATASET_FINISHED)
        return FAIL(error, MUSTER_E_INVALID, "dataset \"%s\" cannot be finished: it was %s",
                    dataset->name,
                    dataset->state == DATASET_ABORTED ? "aborted" : "attached, not opened");
    return dataset->refused ? error_copy(error, &dataset->refusal) : 0;
}

int muster_abort(muster_dataset *dataset, const char *reason, struct muster_error *error)
{
    TRY(dataset_check(dataset, error));
    char shortened[MAX_REASON_BYTES];
    snprintf(shortened, sizeof shortened, "%s", reason ? reason : "");
    return finish_or_abort(dataset, DATASET_ABORTED, shortened, error);
}

void muster_dataset_free(muster_dataset *dataset)
{
    if (dataset_check(dataset, NULL) != 0)
        return;
    muster_worker *worker = dataset->worker;
    shared_client_release_handle(&worker->shared, dataset->handle, dataset->pushed_to);
    pthread_mutex_lock(&worker->shared.lock);
    LL_DELETE(worker->datasets, dataset);
    pthread_mutex_unlock(&worker->shared.lock);
    dataset_destroy(dataset);
}

/* The dataset that has this handle, or NULL if it has been freed or already has a refusal. */
static muster_dataset *find_unrefused(muster_worker *worker, uint32_t handle)
{
    muster_dataset *dataset;
    LL_SEARCH_SCALAR(worker->datasets, dataset, handle, handle);
    return dataset && !dataset->refused ? dataset : NULL;
}

void datasets_on_refused(struct client *client, const struct failure *failure)
{
    muster_worker *worker = CONTAINER_OF(client, muster_worker, shared.client);
    muster_dataset *dataset = find_unrefused(worker, failure->subject);
    if (!dataset)
        return;
    error_set(&dataset->refusal, failure->code, "%s", failure->message);
    dataset->refused = true;
}

void datasets_on_gpu_fault(muster_worker *worker, uint32_t handle, const struct muster_error *cause)
{
    muster_dataset *dataset = find_unrefused(worker, handle);
    if (!dataset)
        return;
    error_set(&dataset->refusal, cause->code, "dataset \"%s\" has lost rows of rank %d: %s",
              dataset->name, worker->config.options.rank, cause->message);
    dataset->refused = true;
}

void datasets_free_all(muster_worker *worker)
{
    while (worker->datasets) {
        muster_dataset *dataset = worker->datasets;
        LL_DELETE(worker->datasets, dataset);
        dataset_destroy(dataset);
    }
}
