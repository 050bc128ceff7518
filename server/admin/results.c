/* One dataset's metrics, and a name's metrics over its steps. */
#include "common/metrics/json.h"
#include "server/admin/request.h"
#include "server/dataset/saved_summary.h"

/* Published values have to be copied under the lock: whole for a result, and as sketches for a
 * history, where they are about twice the size of their text. */
#define MAX_WHOLE_BYTES MIB
#define MAX_HISTORY_BYTES (2 * MAX_PAGE_BYTES)

/* A dataset's outcome, and its promised metrics. */
struct scores {
    struct result_summary *outcome;
    struct buffer promised;
    int64_t opened_at;
};

/* With the lock held, for a dataset that has an outcome. */
static struct scores scores_take(const struct dataset *dataset, size_t budget)
{
    struct scores scores = {result_summary_reference(outcome_to_show(dataset)),
                            .opened_at = dataset->opened_at};
    promises_sketch(dataset, budget, &scores.promised);
    return scores;
}

static void scores_free(struct scores *scores)
{
    result_summary_unreference(scores->outcome);
    buffer_free(&scores->promised);
}

/* With no limits, briefly. */
static void emit_listed(struct emitter *out, struct codec *list, struct output_limits *limits)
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

static void emit_summary_of_step(struct admin_request *request,
                                 const struct muster_summary *summary)
{
    emit_integer(&request->out, "step", summary->step);
    emit_integer(&request->out, "generation", summary->generation);
    emit_bool(&request->out, "complete", summary->complete);
    emit_integer(&request->out, "rows", summary->rows);
}

/* With no limits, as a step of a history. */
static void scores_emit(struct admin_request *request, const struct scores *scores,
                        struct output_limits *limits)
{
    struct emitter *out = &request->out;
    struct codec codec = codec_reader(scores->outcome->encoded.data, scores->outcome->encoded.size);
    struct muster_summary summary = {0};
    summary_codec(&codec, &summary);
    if (limits) {
        emit_text(out, "warning", or_null(summary.warning));
        emit_columns(out, summary.fields, summary.field_count);
    } else {
        emit_summary_of_step(request, &summary);
        admin_request_emit_time(request, "opened_at", scores->opened_at);
    }
    emit_object(out, "metrics");
    emit_listed(out, &codec, limits);
    out->text.failed |= scores->promised.failed;
    if (!scores->promised.failed) {
        codec = codec_reader(scores->promised.data, scores->promised.size);
        emit_listed(out, &codec, limits);
    }
    emit_object_end(out);
}

int route_result(struct admin_request *request, struct muster_error *error)
{
    struct dataset *dataset;
    TRY(admin_request_lock_dataset(request, &dataset, error));
    if (dataset_phase(dataset) == PHASE_STORED)
        dataset_need(dataset, WANT_RESULT, NULL);
    struct dataset_view view = dataset_view_take(dataset, request->now);
    struct scores scores = {0};
    if (view.outcome)
        scores = scores_take(dataset, MAX_WHOLE_BYTES);
    admin_unlock(request->admin);

    dataset_view_emit(request, "dataset", &view);
    if (scores.outcome) {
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
    struct scores *steps = admin_request_page_room(request, sizeof *steps);
    if (!steps)
        return FAIL_MEMORY(error);
    size_t count = 0;
    size_t copied = 0;
    admin_lock(request->admin);
    const struct job *job = admin_request_next_job(request, NULL);
    for (const struct dataset *at = job ? job->datasets : NULL; at; at = at->next) {
        if (outcome_to_show(at) && strcmp(at->name, request->query.name) == 0 &&
            admin_request_admits(request) && copied < MAX_HISTORY_BYTES) {
            steps[count] = scores_take(at, 0);
            copied += steps[count++].promised.size;
        }
    }
    admin_unlock(request->admin);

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
