#include "server/dataset/event.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/metrics/metric.h"
#include "server/dataset/result.h"

void dataset_event_free(struct dataset_event *event)
{
    participant_unreference(event->participant);
    metric_list_free(&event->metrics);
    free(event->damage);
    promises_free(event->promise);
    store_unreference(event->store);
    result_unreference(event->result);
    buffer_free(&event->summary_record);
}

/* Fails if a rank expects another number of rows in the dataset than was expected before. */
static int check_expected_rows(const struct dataset *dataset, uint32_t rank, int64_t rows,
                               struct muster_error *error)
{
    if (rows >= 0 && dataset->rows.expected >= 0 && rows != dataset->rows.expected)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "rank %u expects %" PRId64 " rows in %s, but %" PRId64
                    " were expected before; give the size of the whole dataset on every rank",
                    rank, rows, dataset->spec->title, dataset->rows.expected);
    return 0;
}

/* The name of an option that the request gives differently than the first rank did, or NULL. */
static const char *differing_option(const struct dataset_spec *spec,
                                    const struct open_request *request)
{
    if (!dataset_spec_has_key(spec, &request->key))
        return "key";
    if (!dataset_spec_has_mask(spec, request->mask))
        return "mask";
    if (spec->ranks != request->ranks)
        return "number of ranks";
    if (spec->on_conflict != request->on_conflict)
        return "on_conflict";
    return spec->resumed != request->resume ? "resume" : NULL;
}

/* Fails if the dataset is damaged or has all its ranks, or if this rank's options differ from the
 * others'. */
static int check_rank_may_join(const struct dataset *dataset, const struct join_record *join,
                               struct muster_error *error)
{
    const struct dataset_spec *spec = dataset->spec;
    if (dataset->rows.damage)
        return FAIL(error, MUSTER_E_INCOMPLETE,
                    "%s is damaged: %s; a new launch can resume from what is left", spec->title,
                    dataset->rows.damage);
    if (dataset_is_full_without(dataset, join->rank))
        return FAIL(error, MUSTER_E_MISMATCH,
                    "%s is for %u rank%s, and rank %u is one more; open it on no others, or raise "
                    "`ranks`",
                    spec->title, spec->ranks, plural(spec->ranks), join->rank);
    const char *option = differing_option(spec, &join->request);
    if (option)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "rank %u gave %s a different %s than rank %u did; all ranks must agree",
                    join->rank, spec->title, option, spec->leader);
    return check_expected_rows(dataset, join->rank, join->request.expected_rows, error);
}

/* Fails unless `expression`, which another rank gave under the same name, is the same metric with
 * the same arguments as `call`. */
static int check_same_metric(const struct metric_call *call, const char *expression,
                             struct muster_error *error)
{
    struct metric_call known;
    TRY(metric_parse(&(struct muster_metric_spec){call->name, expression}, &known, error));
    if (!metric_calls_agree(&known, call))
        return FAIL(error, MUSTER_E_MISMATCH,
                    "metric \"%s\" is %s here, but another rank gave %s; all ranks must agree",
                    call->name, call->expression, known.expression);
    return 0;
}

/* Adds a built-in metric that a rank asked for, `spec`, to the dataset's `metrics`, unless the same
 * one is there. Fails if its name is taken by a different metric or by one of the `promises`
 * (metrics that ranks compute themselves), or if the list is full. */
static int merge_metric(struct metric_list *metrics, struct promise *promises,
                        const struct muster_metric_spec *spec, struct muster_error *error)
{
    struct metric_call call;
    TRY(metric_parse(spec, &call, error));
    const char *known = metric_list_find(metrics, spec->name);
    if (known)
        return check_same_metric(&call, known, error);
    if (promises_find(promises, spec->name))
        return FAIL(error, MUSTER_E_MISMATCH,
                    "metric \"%s\" is another rank's own function; rename one", spec->name);
    if (metrics->count == MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "the ranks together gave more than %d metrics",
                    MAX_METRICS);
    metric_list_add(metrics, spec);
    return metrics->text.failed ? FAIL_MEMORY(error) : 0;
}

int dataset_prepare_join(struct dataset *dataset, struct join_record *join,
                         struct dataset_event *event, struct muster_error *error)
{
    TRY(check_rank_may_join(dataset, join, error));
    *event = (struct dataset_event){dataset->members.participants[join->rank] ? EVENT_REPLACED
                                                                              : EVENT_JOINED,
                                    join->rank, .join = join, .participant = participant_new(join),
                                    .metrics = metric_list_copy(&dataset->results.metrics)};
    int status = event->participant && !event->metrics.text.failed ? 0 : FAIL_MEMORY(error);
    for (size_t i = 0; i < join->request.metric_count && status == 0; i++)
        status = merge_metric(&event->metrics, dataset->results.promises, &join->request.metrics[i],
                              error);
    if (status != 0)
        dataset_event_free(event);
    return status;
}

/* Fails if a rank's digest of the samples is too long, or is not the one that was given before. */
static int check_samples_digest(const struct dataset *dataset, const char *digest,
                                struct muster_error *error)
{
    const char *known = dataset->rows.samples_digest;
    if (strlen(digest) > MAX_SAMPLES_DIGEST_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "a digest may have %d bytes", MAX_SAMPLES_DIGEST_BYTES);
    if (digest[0] && known[0] && strcmp(digest, known) != 0)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "the loader has other samples on each rank, or another order, so some were "
                    "left out; shard the dataset once (under Lightning, "
                    "use_distributed_sampler=False), and give whatever makes, splits or shuffles "
                    "it one seed on all ranks; or, if each has a dataset of its own and reads all "
                    "of it, push an \"id\" that no other rank has");
    return 0;
}

int dataset_prepare_expect(const struct dataset *dataset, uint32_t rank, int64_t rows,
                           const char *digest, struct dataset_event *event,
                           struct muster_error *error)
{
    TRY(check_expected_rows(dataset, rank, rows, error));
    TRY(check_samples_digest(dataset, digest, error));
    bool is_new_digest = digest[0] && !dataset->rows.samples_digest[0];
    bool is_news = is_new_digest || rows > dataset->rows.expected;
    *event =
        (struct dataset_event){is_news ? EVENT_EXPECTED : EVENT_NONE, rank,
                               MAX(rows, dataset->rows.expected), is_new_digest ? digest : NULL};
    return 0;
}

int dataset_prepare_promise(struct dataset *dataset, const struct participant *owner,
                            const char *name, struct dataset_event *event,
                            struct muster_error *error)
{
    struct promise *promises = dataset->results.promises;
    TRY(text_check_name(name, "a metric's name", error));
    const char *expression = metric_list_find(&dataset->results.metrics, name);
    if (expression)
        return FAIL(error, MUSTER_E_MISMATCH, "metric \"%s\" is already %s; rename one", name,
                    expression);
    if (!promises_find(promises, name) && promises_count(promises) == MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "a dataset may have %d promised metrics", MAX_METRICS);
    *event = (struct dataset_event){EVENT_PROMISED, owner->rank, .text = name,
                                    .promise = promise_new(name, owner->rank, owner)};
    return event->promise ? 0 : FAIL_MEMORY(error);
}

int dataset_prepare_publish(struct dataset *dataset, struct muster_metric *metric,
                            struct dataset_event *event, struct muster_error *error)
{
    const struct promise *promised = promises_find(dataset->results.promises, metric->name);
    if (!promised)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no rank promised that metric");
    *event = (struct dataset_event){EVENT_NONE};
    if (promised->value.size || dataset->state == DATASET_REMOVED)
        return 0;
    struct promise *published = promise_new(promised->name, promised->rank, promised->owner);
    int status = published ? promise_set_value(published, metric, error) : FAIL_MEMORY(error);
    if (status == 0)
        *event = (struct dataset_event){EVENT_PUBLISHED, .metric = metric, .promise = published};
    else
        promises_free(published);
    return status;
}

int dataset_prepare_damage(const struct dataset *dataset, const char *damage,
                           struct dataset_event *event, struct muster_error *error)
{
    *event = (struct dataset_event){EVENT_NONE};
    if (dataset->rows.damage)
        return 0;
    *event = (struct dataset_event){EVENT_DAMAGED, .damage = strdup(damage)};
    return event->damage ? 0 : FAIL_MEMORY(error);
}

uint64_t dataset_find_lost_write(const struct dataset *dataset, struct muster_error *error)
{
    const struct dataset_rows *rows = &dataset->rows;
    if (!rows->store && !dataset->job->journal)
        return NO_FAILURE;
    return write_back_check(dataset->job->disk,
                            rows->store ? store_number(rows->store) : rows->log.id.number, error);
}

int dataset_prepare_lost_write(const struct dataset *dataset, struct dataset_event *event,
                               struct muster_error *error)
{
    struct muster_error cause;
    uint64_t position = dataset_find_lost_write(dataset, &cause);
    *event = (struct dataset_event){EVENT_NONE};
    if (position >= dataset->rows.dropped_from)
        return 0;
    *event = (struct dataset_event){EVENT_DAMAGED, .drops_rows = true, .lost_from = position,
                                    .damage = strdup(cause.message)};
    return event->damage ? 0 : FAIL_MEMORY(error);
}
