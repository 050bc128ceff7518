#include "tests/simulation/lifecycle/queries.h"

#include <inttypes.h>

#include "tests/simulation/tasks.h"

enum { MAX_QUERIES = 8 };

/* An entry with no request is unused. */
static struct query queries[MAX_QUERIES];

static struct view *view_at(const struct query *query, size_t index)
{
    return (struct view *)query->views.data + index;
}

static size_t count_views(const struct query *query)
{
    return query->views.size / sizeof(struct view);
}

static void add_view(struct query *query)
{
    struct view *view = buffer_extend(&query->views, sizeof *view);
    REQUIRE(view, "out of memory");
    if (query->type == REQUEST_RESUMED)
        view_take_resumed(query->source->dataset, view);
    else
        view_take(query->source->dataset, view);
}

static void encode(const struct query *query)
{
    struct codec body = codec_writer(&query->request->body);
    uint32_t source = query->source->number;
    if (query->type == REQUEST_READ)
        read_request_codec(&body, &(struct read_request){source, (int64_t)query->first_row});
    else if (query->type == REQUEST_EVAL)
        eval_request_codec(&body,
                           &(struct eval_request){source, query->result->number, 1, &EVAL_METRIC});
    else
        wait_request_codec(&body,
                           &(struct wait_request){source, query->result->number, query->partial,
                                                  query->unpublished, query->timeout_ms});
}

/* Until the answer has come, the query that is counted on it keeps the handle from being used. */
static struct model_handle *reserve_result(struct model_worker *worker,
                                           struct model_dataset *dataset)
{
    struct model_handle *handle = model_unused_handle(worker);
    if (handle)
        *handle = (struct model_handle){++worker->last_handle, RESULT, dataset,
                                        server_restart_count(), .queries = 1};
    return handle;
}

bool query_send(struct query query)
{
    struct query *entry = queries;
    while (entry < queries + MAX_QUERIES && entry->request)
        entry++;
    if (entry == queries + MAX_QUERIES)
        return false;
    if (query.type != REQUEST_READ) {
        query.result = reserve_result(query.worker, query.source->dataset);
        if (!query.result)
            return false;
    }
    struct process *process = query.worker->process;
    world_trace("process %d sends request %u on handle %u of dataset %td: partial %d, unpublished "
                "%d, timeout %" PRId64,
                process->number, query.type, query.source->number,
                query.source->dataset - model.datasets, query.partial, query.unpublished,
                query.timeout_ms);
    query.source->queries++;
    query.request = process_new_request(process, query.type);
    query.deadline = world.now + query.timeout_ms;
    query.starved_before = tasks_starved_count();
    query.build_may_be_due =
        !tasks_are_idle() || query.starved_before || model.options.has_journal || query.timeout_ms;
    query.views = (struct buffer){0};
    add_view(&query);
    encode(&query);
    process_submit(process, query.request);
    *entry = query;
    return true;
}

void queries_note_model(void)
{
    for (struct query *query = queries; query < queries + MAX_QUERIES; query++)
        if (query->request)
            add_view(query);
}

/* Frees the query, and the handle that it reserved unless `made_handle`. */
static void retire(struct query *query, bool made_handle)
{
    query->source->queries--;
    if (query->result)
        query->result->queries = 0;
    if (query->result && !made_handle)
        query->result->number = 0;
    request_free(query->request);
    query->request = NULL;
    buffer_free(&query->views);
}

/* Says in the model what the new handle holds, given the first and last views that it may be of. */
static void describe_result(const struct query *query, const struct view *first,
                            const struct view *last)
{
    struct model_handle *result = query->result;
    if (query->type == REQUEST_EVAL) {
        result->kind = query->source->kind;
        result->rows = query->source->rows;
        result->rows_version = query->source->rows_version;
        result->last_rows_version = query->source->last_rows_version;
        return;
    }
    result->kind = query->type == REQUEST_RESUMED ? RESUMED_ROWS : RESULT;
    result->rows = first->rows;
    result->rows_version = first->rows_version;
    result->last_rows_version = last->rows_version;
    result->may_publish =
        result->kind == RESULT && !first->code && first->rows_version == last->rows_version;
}

static void count_answer(const struct query *query, const struct view *view)
{
    if (query->request->error.code)
        world_count("queries that rightly failed");
    else if (query->type == REQUEST_READ)
        world_count("reads");
    else if (query->type == REQUEST_EVAL)
        world_count("evals");
    else if (query->type == REQUEST_RESUMED && view->rows.count)
        world_count("results of resumed rows");
    else if (query->type == REQUEST_WAIT && !view->closed)
        world_count("peeks");
    else if (!view->code && view->promise.published)
        world_count("published metrics");
    else if (!view->code && view->promise.made && !view->awaits_publish)
        world_count("abandoned promises");
}

static _Noreturn void fail_query(const struct query *query, const char *what)
{
    const struct view *view = view_at(query, count_views(query) - 1);
    world_fail("request %u on handle %u of process %d %s (%d \"%s\"); the model has closed %d, "
               "removed %d, code %d, %zu rows, missing ranks %#x, pending ranks %#x",
               query->type, query->source->number, query->worker->process->number, what,
               query->request->error.code, query->request->error.message, view->closed,
               view->removed, view->code, view->rows.count, view->missing_ranks,
               view->pending_ranks);
}

static void check_answer(struct query *query)
{
    const struct view *first = NULL;
    const struct view *last = NULL;
    for (size_t i = 0; i < count_views(query); i++) {
        if (answer_fits(query, view_at(query, i))) {
            last = view_at(query, i);
            first = first ? first : last;
        }
    }
    if (!first)
        fail_query(query, "has a wrong answer");
    count_answer(query, first);
    bool made_handle = query->result && !query->request->error.code;
    if (made_handle)
        describe_result(query, first, last);
    retire(query, made_handle);
}

static void check_unanswered(struct query *query)
{
    const struct view *now = view_at(query, count_views(query) - 1);
    if (tasks_are_idle() && !query_may_block(query, now))
        fail_query(query, "is not answered");
    /* Only a peek, or a task of the query's own, can still answer from an earlier moment. */
    if (query->type == REQUEST_WAIT && world.now < query->deadline) {
        memmove(view_at(query, 0), now, sizeof *now);
        query->views.size = sizeof *now;
    }
}

bool failed_by_starved_task(const struct request *request, uint64_t starved_before)
{
    return (request->error.code == MUSTER_E_NO_MEMORY || request->error.code == MUSTER_E_SYSTEM) &&
           tasks_starved_count() > starved_before;
}

bool queries_check(void)
{
    struct query failed[MAX_QUERIES];
    size_t failed_count = 0;
    for (struct query *query = queries; query < queries + MAX_QUERIES; query++) {
        if (!query->request)
            continue;
        if (!query->request->done) {
            check_unanswered(query);
        } else if (failed_by_starved_task(query->request, query->starved_before)) {
            world_count("failed builds");
            retire(query, false);
            if (one_in(3))
                failed[failed_count++] = *query;
        } else {
            check_answer(query);
        }
    }
    for (size_t i = 0; i < failed_count; i++)
        query_send(failed[i]);
    return failed_count > 0;
}

bool queries_are_under_way(void)
{
    for (size_t i = 0; i < MAX_QUERIES; i++)
        if (queries[i].request)
            return true;
    return false;
}

void queries_cancel(const struct model_worker *worker)
{
    for (struct query *query = queries; query < queries + MAX_QUERIES; query++) {
        if (!query->request || query->worker != worker)
            continue;
        if (!query->request->done)
            client_withdraw(&worker->process->client, query->request);
        retire(query, false);
    }
}
