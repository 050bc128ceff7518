/* The actions that send a query. queries.c checks the answers, whenever they come. */
#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/queries.h"

static bool send_query(struct query query, handle_filter *filter)
{
    query.source = choose_handle(filter, &query.worker);
    if (!query.source)
        return false;
    if (query.type == REQUEST_READ)
        query.first_row = one_in(2) ? 0 : roll(query.source->rows.count);
    if (!query_send(query))
        return false;
    drive_maybe_reset(query.worker->process);
    return true;
}

static bool is_dataset(const struct model_handle *handle)
{
    return handle->kind == OPENED || handle->kind == ATTACHED;
}

/* A handle that a query is still making has a query counted on it. */
static bool is_result(const struct model_handle *handle)
{
    return !is_dataset(handle) && !handle->queries;
}

static bool is_result_with_rows(const struct model_handle *handle)
{
    return is_result(handle) && handle->rows.count;
}

bool act_wait(void)
{
    static const int64_t timeouts_ms[] = {0, 0, SHORT_WAIT_MS, PATIENT_MS};
    struct query query = {REQUEST_WAIT};
    query.partial = one_in(2);
    query.unpublished = one_in(2);
    query.timeout_ms = timeouts_ms[roll(COUNT_OF(timeouts_ms))];
    return send_query(query, is_dataset);
}

bool act_ask_for_resumed(void)
{
    return send_query((struct query){REQUEST_RESUMED}, is_dataset);
}

bool act_read(void)
{
    return send_query((struct query){REQUEST_READ}, is_result_with_rows);
}

bool act_eval(void)
{
    return send_query((struct query){REQUEST_EVAL}, is_result);
}
