/* The public calls that name a dataset, and log in again if they must: open, attach, remove. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/compute/budget.h"
#include "worker/api/dataset.h"
#include "worker/api/relogin.h"

enum { DEFAULT_JOIN_TIMEOUT_MS = 10 * 60 * 1000 };

/* Bounds the memory that trying metrics on pushes takes. Nothing else here draws on the budget. */
static void limit_preview_memory(void)
{
    budget_set_limit(16 * MIB);
}

/* Allocates a dataset with a new handle and the name, key, mask and metrics of `open`, and lists it
 * in the worker. The aggregator is not yet told. */
static int dataset_new(muster_worker *worker, const struct open_request *open, muster_dataset **out,
                       struct muster_error *error)
{
    muster_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset)
        return FAIL_MEMORY(error);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, limit_preview_memory);
    if (preview_new(open->metrics, open->metric_count, &dataset->preview, error) != 0 ||
        key_spec_copy(&open->key, &dataset->rules.key, error) != 0) {
        preview_free(dataset->preview);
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
    SINGLY_PREPEND(worker->datasets, dataset);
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

/* The arguments of send_open and send_attach. */
struct dataset_call {
    union {
        struct open_request open;
        struct attach_request attach;
    };
    muster_dataset **out;
};

/* Has the aggregator open the dataset that `argument`, a struct dataset_call, describes, and stores
 * a new handle to push to in that struct's `*out`. */
static int send_open(muster_worker *worker, void *argument, struct muster_error *error)
{
    const struct dataset_call *call = argument;
    struct open_request open = call->open;
    muster_dataset *dataset;
    TRY(dataset_new(worker, &open, &dataset, error));
    open.handle = dataset->handle;
    struct request *request = request_new(REQUEST_OPEN, 0);
    if (request) {
        struct codec body = codec_writer(&request->body);
        open_request_codec(&body, &open);
    }
    return register_with_aggregator(dataset, request, call->out, error);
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
    status = worker_act_logged_in(worker, send_open,
                                  &(struct dataset_call){.open = open, .out = out}, error);
    /* A refused open does not count, so a corrected one meets the other ranks at their step. */
    if (status != 0 && status != MUSTER_E_TIMEOUT && status != MUSTER_E_INTERRUPTED &&
        status != MUSTER_E_DISCONNECTED) {
        pthread_mutex_lock(&worker->shared.lock);
        open_counts_take_back(&worker->open_counts, &open);
        pthread_mutex_unlock(&worker->shared.lock);
    }
    return status;
}

/* Asks the aggregator for the existing dataset that `argument`, a struct dataset_call, names, and
 * stores a new read-only handle to it in that struct's `*out`. */
static int send_attach(muster_worker *worker, void *argument, struct muster_error *error)
{
    const struct dataset_call *call = argument;
    struct attach_request attach = call->attach;
    muster_dataset *dataset;
    TRY(dataset_new(worker, &(struct open_request){.name = attach.name}, &dataset, error));
    dataset->state = DATASET_ATTACHED;
    attach.handle = dataset->handle;
    return register_with_aggregator(dataset, attach_request_new(REQUEST_ATTACH, attach), call->out,
                                    error);
}

int muster_attach(muster_worker *worker, const char *name, int64_t step, int64_t generation,
                  muster_dataset **out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    TRY(text_check_name(name, "a dataset's name", error));
    struct dataset_call call = {.attach = {0, name, step, generation}, .out = out};
    return worker_act_logged_in(worker, send_attach, &call, error);
}

/* The argument of send_remove. */
struct remove_call {
    struct attach_request which;
    struct muster_removal *out;
};

/* Has the aggregator remove the datasets that `argument`, a struct remove_call, describes, and
 * stores the counts from its reply in that struct's `*out`. */
static int send_remove(muster_worker *worker, void *argument, struct muster_error *error)
{
    const struct remove_call *call = argument;
    struct request *request = attach_request_new(REQUEST_REMOVE, call->which);
    struct buffer reply;
    TRY(shared_client_call(&worker->shared, request, worker->shared.timeout_ms, &reply, error));
    struct codec codec = codec_reader(reply.data, reply.size);
    removed_codec(&codec, call->out);
    buffer_free(&reply);
    return 0;
}

int muster_remove(muster_worker *worker, const char *name, int64_t step, int64_t generation,
                  struct muster_removal *out, struct muster_error *error)
{
    TRY(worker_check(worker, error));
    if (name)
        TRY(text_check_name(name, "a dataset's name", error));
    struct remove_call call = {{0, name, step, generation}, out};
    return worker_act_logged_in(worker, send_remove, &call, error);
}
