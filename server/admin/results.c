/* One dataset's metrics, and a name's metrics over its steps. */
#include "common/metrics/json.h"
#include "server/admin/visit.h"
#include "server/dataset/recall.h"

/* Published values have to be copied under the lock: whole for a result, and as sketches for a
 * history, where they are about twice the size of their text. */
#define MAX_WHOLE_BYTES MIB
#define MAX_HISTORY_BYTES (2 * MAX_PAGE_BYTES)

/* A dataset's outcome, and its promised metrics. */
struct scores {
    struct outcome *outcome;
    struct buffer promised;
    int64_t opened_at;
};

/* With the lock held, for a dataset that has an outcome. */
static struct scores scores_take(const struct dataset *dataset, size_t budget)
{
    struct scores scores = {outcome_reference(outcome_to_show(dataset)),
                            .opened_at = dataset->opened_at};
    promises_sketch(dataset, budget, &scores.promised);
    return scores;
}

static void scores_free(struct scores *scores)
{
    outcome_unreference(scores->outcome);
    buffer_free(&scores->promised);
}

/* With no allowance, briefly. */
static void emit_listed(struct emitter *out, struct codec *list, struct allowance *allowance)
{
    size_t count = 0;
    const struct muster_metric *metrics = metrics_codec(list, NULL, &count);
    for (size_t i = 0; i < count && !list->failed; i++) {
        if (allowance)
            emit_metric(out, &metrics[i], allowance);
        else
            emit_metric_briefly(out, &metrics[i]);
    }
    out->text.failed |= list->failed;
    codec_free(list);
}

static void emit_summary_of_step(struct visit *visit, const struct muster_summary *summary)
{
    emit_integer(&visit->out, "step", summary->step);
    emit_integer(&visit->out, "generation", summary->generation);
    emit_bool(&visit->out, "complete", summary->complete);
    emit_integer(&visit->out, "rows", summary->rows);
}

/* With no allowance, as a step of a history. */
static void scores_emit(struct visit *visit, const struct scores *scores,
                        struct allowance *allowance)
{
    struct emitter *out = &visit->out;
    struct codec codec = codec_reader(scores->outcome->encoded.data, scores->outcome->encoded.size);
    struct muster_summary summary = {0};
    summary_codec(&codec, &summary);
    if (allowance) {
        emit_text(out, "warning", or_null(summary.warning));
        emit_columns(out, summary.fields, summary.field_count);
    } else {
        emit_summary_of_step(visit, &summary);
        visit_emit_time(visit, "opened_at", scores->opened_at);
    }
    emit_object(out, "metrics");
    emit_listed(out, &codec, allowance);
    out->text.failed |= scores->promised.failed;
    if (!scores->promised.failed) {
        codec = codec_reader(scores->promised.data, scores->promised.size);
        emit_listed(out, &codec, allowance);
    }
    emit_object_end(out);
}

int route_result(struct visit *visit, struct muster_error *error)
{
    struct dataset *dataset;
    TRY(visit_lock_dataset(visit, &dataset, error));
    if (dataset_phase(dataset) == PHASE_STORED)
        dataset_need(dataset, WANT_RESULT, NULL);
    struct dataset_view view = dataset_view_take(dataset, visit->now);
    struct scores scores = {0};
    if (view.outcome)
        scores = scores_take(dataset, MAX_WHOLE_BYTES);
    admin_unlock(visit->admin);

    dataset_view_emit(visit, "dataset", &view);
    if (scores.outcome) {
        struct allowance allowance = {visit->query.points, MAX_SHOWN_NUMBERS, 8 * MAX_PAGE_BYTES};
        scores_emit(visit, &scores, &allowance);
    } else {
        emit_null(&visit->out, "warning");
        emit_null(&visit->out, "columns");
        emit_null(&visit->out, "metrics");
    }
    scores_free(&scores);
    dataset_view_free(&view);
    return 0;
}

int route_history(struct visit *visit, struct muster_error *error)
{
    TRY(visit_check_named(visit, error));
    struct scores *steps = visit_page_room(visit, sizeof *steps);
    if (!steps)
        return FAIL_MEMORY(error);
    size_t count = 0;
    size_t copied = 0;
    admin_lock(visit->admin);
    const struct job *job = visit_next_job(visit, NULL);
    for (const struct dataset *at = job ? job->datasets : NULL; at; at = at->next) {
        if (outcome_to_show(at) && strcmp(at->name, visit->query.name) == 0 &&
            visit_admits(visit) && copied < MAX_HISTORY_BYTES) {
            steps[count] = scores_take(at, 0);
            copied += steps[count++].promised.size;
        }
    }
    admin_unlock(visit->admin);

    size_t shown = 0;
    emit_list(&visit->out, "history");
    for (; shown < count && visit->out.text.size < MAX_PAGE_BYTES; shown++) {
        emit_object(&visit->out, NULL);
        scores_emit(visit, &steps[shown], NULL);
        emit_object_end(&visit->out);
    }
    visit_end_page(visit, shown);
    for (size_t i = 0; i < count; i++)
        scores_free(&steps[i]);
    return 0;
}
