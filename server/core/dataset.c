#include "server/core/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "server/base/log.h"
#include "server/core/result.h"

static bool is_named(const struct dataset *dataset, const char *name, int64_t step)
{
    return dataset->step == step && strcmp(dataset->name, name) == 0;
}

static void dataset_free(struct dataset *dataset)
{
    result_unreference(dataset->result);
    for (uint32_t rank = 0; dataset->shards && rank < dataset->launch->world_size; rank++)
        shard_unreference(dataset->shards[rank]);
    free((void *)dataset->shards);
    for (size_t i = 0; i < dataset->metric_count; i++)
        free(dataset->metrics[i]);
    promises_free(dataset);
    schema_free(&dataset->schema);
    key_spec_free(&dataset->key);
    free(dataset);
}

void datasets_free(struct dataset *newest)
{
    while (newest) {
        struct dataset *next = newest->next;
        dataset_free(newest);
        newest = next;
    }
}

static struct dataset *dataset_new(const struct opener *opener, const struct open_request *request,
                                   int64_t now)
{
    struct dataset *dataset = malloc(sizeof *dataset);
    if (!dataset)
        return NULL;
    const struct dataset *last = opener->job->datasets;
    while (last && !is_named(last, request->name, request->step))
        last = last->next;
    *dataset = (struct dataset){
        .aggregator = opener->aggregator,
        .job = opener->job,
        .launch = opener->launch,
        .step = request->step,
        .generation = last ? last->generation + 1 : 1,
        .ranks = request->ranks,
        .on_conflict = request->on_conflict,
        .leader = opener->rank,
        .opened_at = now,
        .join_timeout_ms = request->join_timeout_ms,
        .expected_rows = -1,
        .schema = {.key = &dataset->key},
        .shards = calloc(opener->launch->world_size, sizeof(struct shard *)),
        .reviewed_at = now,
        .extra_rank = -1,
    };
    snprintf(dataset->name, sizeof dataset->name, "%s", request->name);
    snprintf(dataset->title, sizeof dataset->title, "dataset \"%s\" (step %" PRId64 ")",
             request->name, request->step);
    if (dataset->shards && key_spec_copy(&request->key, &dataset->key, NULL) == 0)
        return dataset;
    dataset_free(dataset);
    return NULL;
}

/* The oldest generation that is newer than all those this process has joined, or NULL. */
static struct dataset *next_generation(const struct opener *opener,
                                       const struct open_request *request)
{
    struct dataset *found = NULL;
    for (struct dataset *at = opener->job->datasets; at && at->launch == opener->launch;
         at = at->next) {
        if (!is_named(at, request->name, request->step))
            continue;
        const struct shard *shard = at->shards[opener->rank];
        if (shard && nonce_equal(&shard->process, opener->process))
            break;
        found = at;
    }
    return found;
}

static int disagree(const struct dataset *dataset, uint32_t rank, const char *what,
                    struct muster_error *error)
{
    return FAIL(error, MUSTER_E_MISMATCH,
                "rank %u gave %s a different %s than rank %u did; all ranks must agree", rank,
                dataset->title, what, dataset->leader);
}

static bool keys_agree(const struct key_spec *a, const struct key_spec *b)
{
    const char *const *a_names;
    const char *const *b_names;
    size_t count = key_spec_names(a, &a_names);
    bool agree = count == key_spec_names(b, &b_names);
    for (size_t i = 0; agree && i < count; i++)
        agree = strcmp(a_names[i], b_names[i]) == 0;
    return agree;
}

static int check_expected(const struct dataset *dataset, int64_t rows, uint32_t rank,
                          struct muster_error *error)
{
    if (rows >= 0 && dataset->expected_rows >= 0 && rows != dataset->expected_rows)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "rank %u expects %" PRId64 " rows in %s, but %" PRId64
                    " were expected before; give the size of the whole dataset on every rank",
                    rank, rows, dataset->title, dataset->expected_rows);
    return 0;
}

static int check_terms(struct dataset *dataset, const struct open_request *request, uint32_t rank,
                       struct muster_error *error)
{
    if (dataset->joined == dataset->ranks && !dataset->shards[rank]) {
        if (dataset->extra_rank < 0) {
            dataset->extra_rank = rank;
            dataset_changed(dataset);
        }
        return FAIL(error, MUSTER_E_MISMATCH,
                    "%s is for %u rank%s, and rank %u is one more; open it on no others, or raise "
                    "`ranks`",
                    dataset->title, dataset->ranks, plural(dataset->ranks), rank);
    }
    if (!keys_agree(&dataset->key, &request->key))
        return disagree(dataset, rank, "key", error);
    if (dataset->ranks != request->ranks)
        return disagree(dataset, rank, "number of ranks", error);
    if (dataset->on_conflict != request->on_conflict)
        return disagree(dataset, rank, "on_conflict", error);
    return check_expected(dataset, request->expected_rows, rank, error);
}

static int add_metric(struct dataset *dataset, const struct muster_metric_spec *spec,
                      struct muster_error *error)
{
    struct metric_call call;
    TRY(metric_parse(spec, &call, error));
    for (size_t i = 0; i < dataset->metric_count; i++) {
        const struct metric_call *known = dataset->metrics[i];
        if (strcmp(known->name, call.name) != 0)
            continue;
        if (metric_calls_agree(known, &call))
            return 0;
        return FAIL(error, MUSTER_E_MISMATCH,
                    "metric \"%s\" is %s here, but another rank gave %s; all ranks must agree",
                    call.name, call.expression, known->expression);
    }
    if (dataset->metric_count == MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "the ranks together gave more than %d metrics",
                    MAX_METRICS);
    struct metric_call *copy = malloc(sizeof *copy);
    if (!copy)
        return FAIL_MEMORY(error);
    *copy = call;
    dataset->metrics[dataset->metric_count++] = copy;
    return 0;
}

static int add_metrics(struct dataset *dataset, const struct open_request *request,
                       struct muster_error *error)
{
    size_t count_before = dataset->metric_count;
    int status = 0;
    for (size_t i = 0; i < request->metric_count && status == 0; i++)
        status = add_metric(dataset, &request->metrics[i], error);
    while (status != 0 && dataset->metric_count > count_before)
        free(dataset->metrics[--dataset->metric_count]);
    return status;
}

/* In a named launch, a rank's new process starts that rank's part afresh. Its old one has been
 * superseded, so the shard is no longer open. */
static void remove_shard(struct dataset *dataset, uint32_t rank)
{
    struct shard *removed = dataset->shards[rank];
    dataset->shards[rank] = NULL;
    dataset->joined--;
    dataset->lost -= removed->state == SHARD_LOST;
    dataset->rows -= removed->rows;
    shard_unreference(removed);

    schema_reset_types(&dataset->schema);
    for (rank = 0; rank < dataset->launch->world_size; rank++)
        for (size_t i = 0; dataset->shards[rank] && i < dataset->shards[rank]->chunk_count; i++)
            chunk_readmit(dataset->shards[rank]->chunks[i], &dataset->schema);
}

static int join(struct dataset *dataset, const struct opener *opener,
                const struct open_request *request, struct shard **out, struct muster_error *error)
{
    TRY(check_terms(dataset, request, opener->rank, error));
    struct shard *shard = shard_new(opener->rank, opener->process);
    int status = shard ? add_metrics(dataset, request, error) : FAIL_MEMORY(error);
    if (status != 0) {
        shard_unreference(shard);
        return status;
    }
    if (dataset->shards[opener->rank])
        remove_shard(dataset, opener->rank);
    dataset->shards[opener->rank] = shard;
    dataset->joined++;
    dataset->open++;
    dataset->expected_rows = MAX(dataset->expected_rows, request->expected_rows);
    /* If this rank was overdue, the count is now too high. */
    if (dataset->overdue)
        dataset_review(dataset, dataset->reviewed_at);
    dataset_changed(dataset);
    *out = shard_reference(shard);
    return 0;
}

int dataset_open(const struct opener *opener, const struct open_request *request, int64_t now,
                 struct dataset **out, struct shard **shard, struct muster_error *error)
{
    TRY(open_request_check(request, error));
    if (request->ranks == 0 || request->ranks > opener->launch->world_size)
        return FAIL(error, MUSTER_E_INVALID, "ranks must be from 1 to the world size");
    struct dataset *dataset = next_generation(opener, request);
    bool is_new = !dataset;
    if (is_new)
        dataset = dataset_new(opener, request, now);
    if (!dataset)
        return FAIL_MEMORY(error);
    int status = join(dataset, opener, request, shard, error);
    if (status != 0) {
        if (is_new)
            dataset_free(dataset);
        return status;
    }
    if (is_new) {
        dataset->next = opener->job->datasets;
        opener->job->datasets = dataset;
        opener->aggregator->ticker->wake(opener->aggregator->ticker);
    }
    *out = dataset;
    return 0;
}

int dataset_find(const struct job *job, const struct attach_request *request, struct dataset **out,
                 struct muster_error *error)
{
    TRY(text_check_name(request->name, "a dataset's name", error));
    struct suggestion suggestion = {.typed = request->name};
    for (struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
        suggestion_offer(&suggestion, dataset->name);
        if (is_named(dataset, request->name, request->step < 0 ? dataset->step : request->step) &&
            (request->generation == 0 || request->generation == dataset->generation)) {
            *out = dataset;
            return 0;
        }
    }
    if (suggestion.best && strcmp(suggestion.best, request->name) == 0)
        return FAIL(error, MUSTER_E_NOT_FOUND, "dataset \"%s\" has no such step or generation",
                    request->name);
    if (suggestion.best)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no dataset is named \"%s\"; did you mean \"%s\"?",
                    request->name, suggestion.best);
    return FAIL(error, MUSTER_E_NOT_FOUND, "no rank of job \"%s\" has opened a dataset \"%s\"",
                job->name, request->name);
}

int dataset_expect(struct dataset *dataset, int64_t rows, uint32_t rank, struct muster_error *error)
{
    TRY(check_expected(dataset, rows, rank, error));
    dataset->expected_rows = MAX(dataset->expected_rows, rows);
    return 0;
}

int dataset_append(struct dataset *dataset, struct shard *shard, struct chunk *chunk,
                   struct muster_error *error)
{
    if (shard->state != SHARD_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "the dataset is no longer open on this rank");
    if (dataset->rows + chunk->rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "a dataset may have %u rows; split it in several",
                    MAX_DATASET_ROWS);
    TRY(shard_append(shard, chunk, &dataset->schema, error));
    dataset->rows += chunk->rows;
    return 0;
}

void dataset_finish(struct dataset *dataset, struct shard *shard)
{
    if (shard->state != SHARD_OPEN)
        return;
    shard->state = SHARD_FINISHED;
    dataset->open--;
    dataset_changed(dataset);
}

void dataset_lose(struct dataset *dataset, struct shard *shard, int fault, const char *fate)
{
    if (shard->state != SHARD_OPEN)
        return;
    shard->state = SHARD_LOST;
    shard->fault = fault;
    shard->fate = strdup(fate);
    dataset->open--;
    dataset->lost++;
    log_event(LOG_WARNING, "job \"%s\": %s: rank %u %s", dataset->job->name, dataset->title,
              shard->rank, fate);
    dataset_changed(dataset);
}

int dataset_check_shard(const struct dataset *dataset, const struct shard *shard,
                        struct muster_error *error)
{
    if (!shard || !shard->fault)
        return 0;
    return FAIL(error, shard->fault, "%s: rank %u %s", dataset->title, shard->rank,
                shard->fate ? shard->fate : "was lost");
}
