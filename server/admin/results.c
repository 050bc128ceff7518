/* One dataset's metrics, and a name's metrics over its steps. */
#include "common/metrics/json.h"
#include "server/admin/request.h"
#include "server/job/dataset_events.h"

/* Published values have to be copied under the lock: whole for a result, and abridged for a
 * history, where they are about twice the size of their text. */
#define MAX_WHOLE_BYTES MIB
#define MAX_HISTORY_BYTES (2 * MAX_PAGE_BYTES)

/* A copy of a dataset's built-in and promised metrics. */
struct scores {
    struct result_summary *summary;
    struct buffer promised;
    int64_t opened_at;
};

/* Returns a copy of a dataset's metrics: those that the aggregator computed, and those that clients
 * compute and publish. Published values past `max_bytes` in all are abridged. The caller holds the
 * job's lock, and has checked that dataset_summary_to_show is not NULL. */
static struct scores scores_copy(const struct dataset *dataset, size_t max_bytes)
{
    struct scores scores = {result_summary_reference(dataset_summary_to_show(dataset)),
                            .opened_at = dataset->spec->opened_at};
    promises_encode(dataset->results.promises, !scores.summary->code, max_bytes, &scores.promised);
    return scores;
}

/* Frees a copy of a dataset's metrics. */
static void scores_free(struct scores *scores)
{
    result_summary_unreference(scores->summary);
    buffer_free(&scores->promised);
}

/* Decodes a list of metrics from `list`, writes each as JSON, and frees `list`. `limits` bounds how
 * much of their curves and arrays is written. If it is NULL, only scalar values are. */
static void emit_metric_list(struct emitter *out, struct codec *list, struct output_limits *limits)
{
    size_t count = 0;
    const struct muster_metric *metrics = metrics_codec(list, NULL, &count);
    for (size_t i = 0; i < count && !list->failed; i++) {
        if (limits)
            emit_metric(out, &metrics[i], limits);
        else
            emit_metric_briefly(out, &metrics[i]);
    }
    out->text.failed |= list->failed;
    codec_free(list);
}

/* Writes a history entry's step, generation, completeness and row count as JSON members. */
static void emit_summary_of_step(struct admin_request *request,
                                 const struct muster_summary *summary)
{
    emit_integer(&request->out, "step", summary->step);
    emit_integer(&request->out, "generation", summary->generation);
    emit_bool(&request->out, "complete", summary->complete);
    emit_integer(&request->out, "rows", summary->rows);
}

/* Writes a dataset's metrics to the request's answer as JSON members. With `limits`, which bounds
 * their size, they come in full, after the dataset's warning and columns. With NULL, only scalar
 * values come, after the dataset's step, row count and time of opening. */
static void scores_emit(struct admin_request *request, const struct scores *scores,
                        struct output_limits *limits)
{
    struct emitter *out = &request->out;
    struct codec codec = codec_reader(scores->summary->encoded.data, scores->summary->encoded.size);
    struct muster_summary summary = {0};
    summary_codec(&codec, &summary);
    if (limits) {
        emit_text(out, "warning", null_if_empty(summary.warning));
        emit_columns(out, summary.fields, summary.field_count);
    } else {
        emit_summary_of_step(request, &summary);
        admin_request_emit_time(request, "opened_at", scores->opened_at);
    }
    emit_object(out, "metrics");
    emit_metric_list(out, &codec, limits);
    out->text.failed |= scores->promised.failed;
    if (!scores->promised.failed) {
        codec = codec_reader(scores->promised.data, scores->promised.size);
        emit_metric_list(out, &codec, limits);
    }
    emit_object_end(out);
}

int route_result(struct admin_request *request, struct muster_error *error)
{
    struct dataset_entry *entry;
    TRY(admin_request_lock_dataset(request, &entry, error));
    struct dataset *dataset = &entry->dataset;
    if (dataset_phase(dataset) == PHASE_STORED)
        entry_need(entry, NEED_RESULT, NULL);
    struct dataset_view view = dataset_view_take(dataset, request->now);
    struct scores scores = {0};
    if (view.summary)
        scores = scores_copy(dataset, MAX_WHOLE_BYTES);
    admin_release_job(request->admin, entry->job);

    dataset_view_emit(request, "dataset", &view);
    if (scores.summary) {
        struct output_limits limits = {request->query.points, MAX_SHOWN_NUMBERS,
                                       8 * MAX_PAGE_BYTES};
        scores_emit(request, &scores, &limits);
    } else {
        emit_null(&request->out, "warning");
        emit_null(&request->out, "columns");
        emit_null(&request->out, "metrics");
    }
    scores_free(&scores);
    dataset_view_free(&view);
    return 0;
}

int route_history(struct admin_request *request, struct muster_error *error)
{
    TRY(admin_request_check_named(request, error));
    struct scores *steps = admin_request_alloc_page(request, sizeof *steps);
    if (!steps)
        return FAIL_MEMORY(error);
    size_t count = 0;
    size_t copied = 0;
    struct job *job = admin_lock_next_job(request->admin, request->query.job, NULL);
    for (const struct dataset_entry *at = job ? job_newest_dataset(job, request->query.name, -1)
                                              : NULL;
         at; at = entry_next(at, LIST_SAME_NAME)) {
        if (dataset_summary_to_show(&at->dataset) && admin_request_count_match(request) &&
            copied < MAX_HISTORY_BYTES) {
            steps[count] = scores_copy(&at->dataset, 0);
            copied += steps[count++].promised.size;
        }
    }
    if (job)
        admin_release_job(request->admin, job);

    size_t shown = 0;
    emit_list(&request->out, "history");
    for (; shown < count && request->out.text.size < MAX_PAGE_BYTES; shown++) {
        emit_object(&request->out, NULL);
        scores_emit(request, &steps[shown], NULL);
        emit_object_end(&request->out);
    }
    admin_request_end_page(request, shown);
    for (size_t i = 0; i < count; i++)
        scores_free(&steps[i]);
    return 0;
}
