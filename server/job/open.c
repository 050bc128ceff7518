/* Opening a dataset: which generation a rank joins, on what terms, and with which rows. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/metrics/metric.h"
#include "server/job/retention.h"
#include "server/job/session.h"

/* The oldest generation that is newer than all those this process has joined, or NULL. */
static struct dataset *next_generation(const struct session *session,
                                       const struct open_request *request)
{
    struct dataset *found = NULL;
    for (struct dataset *at = session->job->datasets; at && at->launch == session->launch;
         at = at->next) {
        if (!dataset_is_named(at, request->name, request->step))
            continue;
        if (!at->participants)
            break;
        const struct participant *participant = at->participants[session->rank];
        if (participant && nonce_equal(&participant->process, &session->process))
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

static int check_terms(struct dataset *dataset, const struct open_request *request, uint32_t rank,
                       struct muster_error *error)
{
    if (dataset->damage)
        return FAIL(error, MUSTER_E_INCOMPLETE,
                    "%s is damaged: %s; a new launch can resume from what is left", dataset->title,
                    dataset->damage);
    if (dataset->joined == dataset->ranks && !dataset->participants[rank]) {
        if (dataset->extra_rank < 0) {
            record_event(dataset, RECORD_EXTRA_RANK, (struct event_record){rank}, NULL);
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
    if (dataset->resumed != request->resume)
        return disagree(dataset, rank, "resume", error);
    return dataset_check_expected(dataset, request->expected_rows, rank, error);
}

void metric_spec_append(struct buffer *metrics, const struct muster_metric_spec *spec)
{
    buffer_append(metrics, spec->name, strlen(spec->name) + 1);
    buffer_append(metrics, spec->expression, strlen(spec->expression) + 1);
}

struct muster_metric_spec metric_spec_next(const uint8_t **at)
{
    const char *name = (const char *)*at;
    const char *expression = name + strlen(name) + 1;
    *at = (const uint8_t *)expression + strlen(expression) + 1;
    return (struct muster_metric_spec){name, expression};
}

const char *dataset_metric(const struct dataset *dataset, const char *name)
{
    const uint8_t *at = dataset->metrics.data;
    for (size_t i = 0; i < dataset->metric_count; i++) {
        struct muster_metric_spec spec = metric_spec_next(&at);
        if (strcmp(spec.name, name) == 0)
            return spec.expression;
    }
    return NULL;
}

static int check_agreement(const struct metric_call *call, const char *expression,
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

static int add_metric(struct dataset *dataset, const struct muster_metric_spec *spec,
                      struct muster_error *error)
{
    struct metric_call call;
    TRY(metric_parse(spec, &call, error));
    const char *known = dataset_metric(dataset, spec->name);
    if (known)
        return check_agreement(&call, known, error);
    if (promises_include(dataset, spec->name))
        return FAIL(error, MUSTER_E_MISMATCH,
                    "metric \"%s\" is another rank's own function; rename one", spec->name);
    if (dataset->metric_count == MAX_METRICS)
        return FAIL(error, MUSTER_E_LIMIT, "the ranks together gave more than %d metrics",
                    MAX_METRICS);
    metric_spec_append(&dataset->metrics, spec);
    dataset->metric_count++;
    return dataset->metrics.failed ? FAIL_MEMORY(error) : 0;
}

/* The steps of a join that can fail, all or none. */
static int add_metrics_and_record(struct dataset *dataset, struct join_record *join,
                                  struct muster_error *error)
{
    size_t count_before = dataset->metric_count;
    size_t size_before = dataset->metrics.size;
    int status = 0;
    for (size_t i = 0; i < join->request.metric_count && status == 0; i++)
        status = add_metric(dataset, &join->request.metrics[i], error);
    if (status == 0)
        status = record_join(dataset, join, error);
    if (status != 0) {
        dataset->metric_count = count_before;
        dataset->metrics.size = size_before;
        dataset->metrics.failed = false;
    }
    return status;
}

/* In a named launch, a rank's new process starts that rank's part afresh. */
static void remove_participant(struct dataset *dataset, uint32_t rank)
{
    struct participant *removed = dataset->participants[rank];
    dataset->participants[rank] = NULL;
    dataset->joined--;
    /* It is open only in a replay, if its loss could not be journalled. */
    dataset->open -= removed->state == PARTICIPANT_OPEN;
    dataset->lost -= removed->state == PARTICIPANT_LOST;
    dataset->rows -= removed->rows;
    dataset->rows_digest++;
    promises_fail_unpublished(dataset, removed);
    participant_unreference(removed);
    if (dataset->store)
        store_drop_rank(dataset->store, rank);
}

int dataset_join(struct dataset *dataset, struct join_record *join, struct muster_error *error)
{
    TRY(check_terms(dataset, &join->request, join->rank, error));
    struct participant *participant = malloc(sizeof *participant);
    int status = participant ? add_metrics_and_record(dataset, join, error) : FAIL_MEMORY(error);
    if (status != 0) {
        free(participant);
        return status;
    }
    *participant =
        (struct participant){1, join->rank, join->process, join->session, join->request.handle};
    if (dataset->participants[join->rank])
        remove_participant(dataset, join->rank);
    dataset->participants[join->rank] = participant;
    dataset->joined++;
    dataset->open++;
    dataset->expected_rows = MAX(dataset->expected_rows, join->request.expected_rows);
    dataset->closed_at = NEVER;
    /* If this rank was overdue, the count is now too high. */
    if (dataset->overdue)
        dataset_review(dataset, dataset->reviewed_at);
    dataset_changed(dataset);
    return 0;
}

/* The handle is journalled first. A recovery ignores one whose join it does not find, whereas a
 * join without its handle would be repeated, as another generation. */
static int join_session(struct dataset *dataset, struct session *session,
                        const struct open_request *request, struct muster_error *error)
{
    struct handle_record handle = {request->handle, HANDLE_OPENED, dataset->log.id.number};
    record_in_session(session, RECORD_HANDLE, &handle, sizeof handle);
    struct join_record join = {session->rank, session->process, session->identity, *request};
    return dataset_join(dataset, &join, error);
}

static bool has_key_column(const struct store *store)
{
    for (size_t i = 0; i < store->schema.count; i++)
        if (store->schema.fields[i].is_key)
            return true;
    return false;
}

static int check_resumable(struct dataset *last, const struct open_request *request,
                           struct muster_error *error)
{
    int status = dataset_need(last, WANT_ROWS, error);
    if (status < 0)
        error_prefix(error, "cannot resume: ");
    TRY(status);
    if (!last->store->schema.count)
        return 0;
    if (!keys_agree(&last->key, &request->key))
        return FAIL(
            error, MUSTER_E_MISMATCH,
            "cannot resume %s with another key than it had; give the same, or do not resume",
            last->title);
    if (!has_key_column(last->store))
        return FAIL(error, MUSTER_E_INVALID,
                    "cannot resume %s, whose rows have no key; push an \"id\" column", last->title);
    return 0;
}

static int inherit(struct dataset *dataset, struct dataset *last, struct muster_error *error)
{
    TRY(store_inherit(dataset->store, last->store, error));
    for (size_t i = 0; i < store_chunk_count(dataset->store); i++) {
        const struct chunk *chunk = store_chunk(dataset->store, i);
        struct resumed_record kept = {chunk->rank, chunk->rows, chunk->extent};
        TRY(dataset_count_kept(dataset, &kept, error));
    }
    return 0;
}

static int found(struct dataset *dataset, struct dataset *last, struct session *session,
                 const struct open_request *request, struct muster_error *error)
{
    dataset->log = journal_new_file(session->aggregator->journal, FILE_DATASET);
    dataset->store = store_new(&dataset->key, session->aggregator->disk, &dataset->log);
    if (!dataset->store)
        return FAIL_MEMORY(error);
    if (last && request->resume)
        TRY(inherit(dataset, last, error));
    TRY(record_dataset(dataset, request, error));
    TRY(join_session(dataset, session, request, error));
    record_label(dataset, request);
    return 0;
}

static int begin_generation(struct session *session, const struct open_request *request,
                            int64_t now, struct dataset **out, struct muster_error *error)
{
    TRY(retention_make_room(session->job, error));
    struct dataset *last = session->job->datasets;
    while (last && !dataset_is_named(last, request->name, request->step))
        last = last->next;
    *out = last;
    if (last && request->resume)
        TRY(check_resumable(last, request, error));
    struct dataset *dataset =
        dataset_new(session->launch, request, last ? last->generation + 1 : 1, session->rank, now);
    if (!dataset)
        return FAIL_MEMORY(error);
    int status = found(dataset, last, session, request, error);
    if (status != 0) {
        journal_discard(&dataset->log);
        dataset_free(dataset);
        return status;
    }
    dataset_enlist(dataset);
    aggregator_wake(session->aggregator);
    *out = dataset;
    return 0;
}

int dataset_open(struct session *session, const struct open_request *request, int64_t now,
                 struct dataset **out, struct muster_error *error)
{
    TRY(open_request_check(request, error));
    if (request->ranks == 0 || request->ranks > session->launch->world_size)
        return FAIL(error, MUSTER_E_INVALID, "ranks must be from 1 to the world size");
    if (request->resume && session->aggregator->embedded)
        return FAIL(error, MUSTER_E_INVALID,
                    "resume needs an aggregator that outlives the job; start `muster serve`, and "
                    "set MUSTER_ADDRESS and MUSTER_TOKEN");
    *out = next_generation(session, request);
    if (!*out)
        return begin_generation(session, request, now, out, error);
    TRY(dataset_need(*out, WANT_ROWS, error));
    return join_session(*out, session, request, error);
}
