/* muster_fetch: a result's rows as an Arrow C stream. */
#include <errno.h>
#include <stdlib.h>

#include "common/arrow/export.h"
#include "worker/api/result.h"

/* The private data of the ArrowArrayStream. */
struct stream_state {
    muster_result *result;
    int64_t next_row;
    struct muster_error error;
};

/* The result's columns, in the form that the Arrow export takes. */
static struct arrow_fields fields_of_result(const muster_result *result)
{
    const struct muster_summary *summary = muster_summary(result);
    return (struct arrow_fields){summary->fields, summary->field_count};
}

/* The Arrow stream's `get_schema`: describes the result's columns. Returns 0 or an errno. */
static int stream_get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    struct stream_state *state = stream->private_data;
    int status = arrow_export_schema(fields_of_result(state->result), out);
    if (status != 0)
        (void)FAIL_MEMORY(&state->error);
    return status;
}

/* Frees a fetched muster_batch, once the Arrow arrays that point into it have been released. */
static void release_batch(void *batch)
{
    muster_batch_free(batch);
}

/* The Arrow stream's `get_next`: reads the next batch of rows from the aggregator into `out`. After
 * the last row, `out` is marked as released instead. Returns 0 or an errno. */
static int stream_get_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    struct stream_state *state = stream->private_data;
    out->release = NULL;
    if (state->next_row == muster_summary(state->result)->rows)
        return 0;
    struct muster_batch *batch;
    if (muster_read(state->result, state->next_row, NULL, 0, &batch, &state->error) != 0)
        return EIO;
    struct arrow_rows rows = {batch->rows, batch->columns, release_batch, batch};
    int status = arrow_export_array(fields_of_result(state->result), rows, out);
    if (status == 0)
        state->next_row += rows.count;
    else
        (void)FAIL_MEMORY(&state->error);
    return status;
}

/* The Arrow stream's `get_last_error`: the message of its last failure, or NULL. */
static const char *stream_get_last_error(struct ArrowArrayStream *stream)
{
    const struct stream_state *state = stream->private_data;
    return state->error.code ? state->error.message : NULL;
}

/* The Arrow stream's `release`: drops its reference to the result, frees its state, and marks it as
 * released. */
static void stream_release(struct ArrowArrayStream *stream)
{
    struct stream_state *state = stream->private_data;
    muster_result_free(state->result);
    free(state);
    stream->release = NULL;
}

int muster_fetch(muster_result *result, struct ArrowArrayStream *out, struct muster_error *error)
{
    if (!result)
        return FAIL(error, MUSTER_E_INVALID, "the handle is NULL");
    struct stream_state *state = calloc(1, sizeof *state);
    if (!state)
        return FAIL_MEMORY(error);
    state->result = worker_result_reference(result);
    *out = (struct ArrowArrayStream){stream_get_schema, stream_get_next, stream_get_last_error,
                                     stream_release, state};
    return 0;
}
