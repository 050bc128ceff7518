#include "tests/simulation/lifecycle/answers.h"

#include "tests/simulation/tasks.h"

/* The reply to a WAIT, RESUMED or EVAL. */
struct result_reply {
    struct codec codec; /* owns the lists */
    struct muster_summary summary;
    const struct muster_metric *metrics, *promised;
    size_t metric_count, promised_count;
};

static void decode_result(const struct buffer *bytes, struct result_reply *out)
{
    *out = (struct result_reply){codec_reader(bytes->data, bytes->size)};
    summary_codec(&out->codec, &out->summary);
    out->metrics = metrics_codec(&out->codec, NULL, &out->metric_count);
    out->promised = metrics_codec(&out->codec, NULL, &out->promised_count);
    REQUIRE(!out->codec.failed, "a result is malformed");
}

/* A bit for each of the numbers, which must be small. */
static uint32_t bits_of(const int64_t *numbers, size_t count)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= 1U << (numbers[i] & 31);
    return bits;
}

/* A metric alone fails if the task that computed it had no memory. */
static bool metric_is(const struct muster_metric *metric, double value)
{
    return metric->status ? metric->status == MUSTER_E_NO_MEMORY && tasks_starved_count()
                          : metric->value == value;
}

/* They are named if the dataset has a key, and all its ids are below the expected count. */
static uint32_t missing_ids_of(const struct view *view, bool keyed)
{
    if (!keyed || view->expected_rows < 0)
        return 0;
    uint32_t expected = (1U << view->expected_rows) - 1;
    uint32_t present = 0;
    for (size_t i = 0; i < view->rows.count; i++)
        present |= 1U << view->rows.rows[i].id;
    return present & ~expected ? 0 : expected & ~present;
}

static bool summary_fits(const struct muster_summary *summary, const struct model_dataset *dataset,
                         const struct view *view)
{
    return strcmp(summary->name, dataset->terms.name) == 0 &&
           summary->step == dataset->terms.step && summary->generation == dataset->generation &&
           summary->complete == !view->code && summary->rows == (int64_t)view->rows.count &&
           summary->duplicates == view->duplicates && summary->conflicts == view->duplicates &&
           bits_of(summary->missing_ranks, summary->missing_rank_count) == view->missing_ranks &&
           bits_of(summary->pending_ranks, summary->pending_rank_count) == view->pending_ranks &&
           (!view->rows.count || bits_of(summary->missing_ids, summary->missing_id_count) ==
                                     missing_ids_of(view, dataset->terms.keyed));
}

static bool open_metric_fits(const struct result_reply *reply, const struct view *view)
{
    double sum = 0;
    for (size_t i = 0; i < view->rows.count; i++)
        sum += (double)view->rows.rows[i].id;
    return reply->metric_count == view->has_metric &&
           (!view->has_metric || metric_is(reply->metrics, sum));
}

/* Only a complete result has a promised metric's value. */
static bool promise_fits(const struct result_reply *reply, const struct view *view)
{
    const struct model_promise *promise = &view->promise;
    if (!promise->made || reply->promised_count != 1)
        return reply->promised_count == promise->made;
    const struct muster_metric *metric = reply->promised;
    if (metric->promised_by != (int32_t)promise->rank)
        return false;
    if (view->code || view->awaits_publish)
        return metric->status == MUSTER_E_INCOMPLETE;
    return promise->published ? !metric->status && metric->value == promise->value
                              : metric->status == MUSTER_E_DISCONNECTED;
}

/* Only for a WAIT on a closed dataset are the rows and the promise sure to be of one moment. */
static bool result_fits(const struct query *query, const struct view *view)
{
    struct result_reply reply;
    decode_result(&query->request->reply, &reply);
    bool fits = summary_fits(&reply.summary, query->source->dataset, view) &&
                open_metric_fits(&reply, view) &&
                (query->type != REQUEST_WAIT || !view->closed || promise_fits(&reply, view));
    codec_free(&reply.codec);
    return fits;
}

/* Whether the wait has nothing to answer with before its deadline. */
static bool must_wait(const struct query *query, const struct view *view)
{
    if (view->removed)
        return false;
    if (view->closed)
        return view->awaits_publish && !query->unpublished && !view->code;
    return query->partial || !view->cannot_complete;
}

bool query_may_block(const struct query *query, const struct view *view)
{
    return query->type == REQUEST_WAIT && world.now < query->deadline && must_wait(query, view);
}

static bool wait_answer_fits(const struct query *query, const struct view *view, int code)
{
    bool late = world.now >= query->deadline;
    if (view->removed)
        return code == MUSTER_E_NOT_FOUND;
    if (must_wait(query, view) && !late)
        return false;
    if (query->partial)
        return !code && result_fits(query, view);
    if (must_wait(query, view))
        return code == MUSTER_E_TIMEOUT;
    if (code == MUSTER_E_TIMEOUT)
        return late && query->build_may_be_due && !view->cannot_complete;
    return code == view->code && (code || result_fits(query, view));
}

static bool eval_fits(const struct query *query)
{
    struct result_reply reply;
    decode_result(&query->request->reply, &reply);
    size_t rows = query->source->rows.count;
    bool fits = reply.summary.rows == (int64_t)rows && reply.metric_count == 1 &&
                metric_is(reply.metrics, (double)rows) && !reply.promised_count;
    codec_free(&reply.codec);
    return fits;
}

/* So few rows come in one batch. */
static bool read_fits(const struct query *query)
{
    const struct row_list *list = &query->source->rows;
    struct buffer read = {0};
    rows_decode(&query->request->reply, &read);
    bool fits = read.size == (list->count - query->first_row) * sizeof(struct row) &&
                memcmp(read.data, list->rows + query->first_row, read.size) == 0;
    buffer_free(&read);
    return fits;
}

static bool has_restarted_since(const struct model_handle *handle)
{
    return server_restart_count() > handle->restarts_before;
}

/* With a journal, --keep takes a result's rows only while the result could be made again. So
 * does a lack of memory, whatever the dataset's age. */
static bool may_have_been_evicted(const struct model_handle *result)
{
    if (model.options.keep && tasks_starved_count())
        return true;
    uint64_t versions = result->dataset->evictable_versions;
    for (int version = result->rows_version; version <= result->last_rows_version; version++)
        if (versions >> version % 64 & 1)
            return true;
    return result->kind == RESUMED_ROWS && versions;
}

/* A result keeps its rows, whatever becomes of the dataset, for as long as they stay in memory.
 * After that it can be made again only if the dataset is as it was. */
static bool result_use_fits(const struct query *query, const struct view *view, int code)
{
    const struct model_handle *result = query->source;
    if (!code)
        return query->type == REQUEST_READ ? read_fits(query) : eval_fits(query);
    bool may_have_left_memory =
        model.options.has_journal && (may_have_been_evicted(result) || has_restarted_since(result));
    bool outdated = result->rows_version != view->rows_version;
    if (view->damaged && (outdated || result->kind == RESUMED_ROWS))
        return may_have_left_memory && code == MUSTER_E_INCOMPLETE;
    /* Absent ranks are overdue only from the tick after the damage is found. */
    bool may_be_open = !view->closed || view->damaged;
    return may_have_left_memory && result->kind == RESULT && (outdated || may_be_open) &&
           code == MUSTER_E_SUPERSEDED;
}

bool answer_fits(const struct query *query, const struct view *view)
{
    int code = query->request->error.code;
    /* A restart forgets the handles of a dataset that was removed. */
    if (code == MUSTER_E_INVALID)
        return view->removed && has_restarted_since(query->source);
    if (query->type == REQUEST_WAIT)
        return wait_answer_fits(query, view, code);
    if (view->removed || view->rows_dropped)
        return code == MUSTER_E_NOT_FOUND;
    if (query->type == REQUEST_RESUMED)
        return !code && result_fits(query, view);
    return result_use_fits(query, view, code);
}
