/* The list of datasets, and of one's ranks. */
#include <math.h>

#include "server/admin/visit.h"
#include "server/dataset/recall.h"

static void take_straggler(struct dataset_view *view, const struct dataset *dataset, int64_t now)
{
    struct rank_progress rank;
    if (!dataset_straggler(dataset, now, &rank))
        return;
    view->straggler.reason = rank.state == RANK_PUSHING ? "behind" : rank_state_names[rank.state];
    view->straggler.rank = rank.rank;
    view->straggler.rows = rank.rows;
    if (rank.profile)
        memcpy(view->straggler.host, rank.profile->host, HOST_BYTES);
}

struct dataset_view dataset_view_take(const struct dataset *dataset, int64_t now)
{
    struct dataset_view view = {
        .step = dataset->step,
        .generation = dataset->generation,
        .launch = dataset->launch->number,
        .opened_at = dataset->opened_at,
        .rows = dataset->rows,
        .expected_rows = dataset->expected_rows,
        .waited_ms = dataset_waited_ms(dataset, now),
        .phase = dataset_phase(dataset),
        .ranks = dataset->ranks,
        .joined = dataset->joined,
        .finished = dataset->joined - dataset->open - dataset->lost,
        .lost = dataset->lost,
        .bytes = dataset->bytes,
        .rate = flow_rates(&dataset->flow, now).rows,
        .has_rows = dataset->shards != NULL,
        .outcome = outcome_reference(outcome_to_show(dataset)),
    };
    memcpy(view.job, dataset->job->name, sizeof view.job);
    memcpy(view.name, dataset->name, sizeof view.name);
    if (view.phase == PHASE_FAILED && !view.outcome && dataset->damage)
        buffer_printf(&view.problem, "%s is damaged: %s", dataset->title, dataset->damage);
    else if (view.phase == PHASE_FAILED && !view.outcome)
        buffer_printf(&view.problem, "%s", dataset->failure.message);
    take_straggler(&view, dataset, now);
    return view;
}

void dataset_view_free(struct dataset_view *view)
{
    outcome_unreference(view->outcome);
    buffer_free(&view->problem);
}

/* A negative count is one that is not known. */
static void emit_count(struct emitter *out, const char *key, int64_t count)
{
    if (count >= 0)
        emit_integer(out, key, count);
    else
        emit_null(out, key);
}

static void emit_straggler(struct emitter *out, const struct dataset_view *view)
{
    if (!view->straggler.reason) {
        emit_null(out, "straggler");
        return;
    }
    emit_object(out, "straggler");
    emit_integer(out, "rank", view->straggler.rank);
    emit_text(out, "host", or_null(view->straggler.host));
    emit_text(out, "reason", view->straggler.reason);
    emit_integer(out, "rows", view->straggler.rows);
    emit_double(out, "waited_seconds", seconds_of(view->waited_ms));
    emit_object_end(out);
}

static void emit_assembly(struct emitter *out, const struct outcome *outcome)
{
    struct muster_summary summary = {.rows = -1, .duplicates = -1, .conflicts = -1};
    if (outcome) {
        struct codec codec = codec_reader(outcome->encoded.data, outcome->encoded.size);
        summary_codec(&codec, &summary);
        out->text.failed |= codec.failed;
        codec_free(&codec);
    }
    emit_count(out, "rows", summary.rows);
    emit_count(out, "duplicates", summary.duplicates);
    emit_count(out, "conflicts", summary.conflicts);
    emit_float(out, "assembly_seconds", outcome ? (float)outcome->assembly_seconds : NAN);
    emit_float(out, "metric_seconds", outcome ? (float)outcome->metric_seconds : NAN);
}

void dataset_view_emit(struct visit *visit, const char *key, struct dataset_view *view)
{
    struct emitter *out = &visit->out;
    emit_object(out, key);
    emit_text(out, "job", view->job);
    emit_text(out, "name", view->name);
    emit_integer(out, "step", view->step);
    emit_integer(out, "generation", view->generation);
    emit_integer(out, "launch", view->launch);
    emit_text(out, "state", phase_names[view->phase]);
    emit_text(out, "problem",
              or_null(view->outcome ? view->outcome->problem : buffer_text(&view->problem)));
    visit_emit_time(visit, "opened_at", view->opened_at);
    emit_integer(out, "ranks", view->ranks);
    emit_integer(out, "ranks_joined", view->joined);
    emit_integer(out, "ranks_finished", view->finished);
    emit_integer(out, "ranks_lost", view->lost);
    emit_integer(out, "rows_received", view->rows);
    emit_count(out, "expected_rows", view->expected_rows);
    emit_rate(out, "rows_per_second", view->rate);
    emit_unsigned(out, "stored_bytes", view->bytes);
    emit_bool(out, "has_rows", view->has_rows);
    emit_assembly(out, view->outcome);
    emit_straggler(out, view);
    emit_object_end(out);
}

int route_datasets(struct visit *visit, struct muster_error *error)
{
    const struct query *query = &visit->query;
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    struct dataset_view *views = visit_page_room(visit, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(visit->admin);
    for (const struct job *job = NULL; (job = visit_next_job(visit, job));)
        for (const struct dataset *at = job->datasets; at; at = at->next)
            if ((query->phase == PHASES || query->phase == dataset_phase(at)) &&
                dataset_matches(at, &wanted) && visit_admits(visit))
                views[count++] = dataset_view_take(at, visit->now);
    admin_unlock(visit->admin);

    emit_list(&visit->out, "datasets");
    for (size_t i = 0; i < count; i++) {
        dataset_view_emit(visit, NULL, &views[i]);
        dataset_view_free(&views[i]);
    }
    visit_end_page(visit, count);
    return 0;
}

struct rank_view {
    uint32_t rank;
    enum rank_state state;
    int64_t rows;
    double rate;
    struct buffer problem;
    bool has_worker;
    struct profile profile; /* all zeros if it has none */
};

static struct rank_view take_rank(const struct rank_progress *progress, int64_t now)
{
    struct rank_view view = {progress->rank, progress->state, progress->rows,
                             .has_worker = progress->profile != NULL};
    if (progress->shard)
        view.rate = flow_rates(&progress->shard->flow, now).rows;
    if (progress->problem)
        buffer_printf(&view.problem, "rank %u %s", progress->rank, progress->problem);
    if (progress->profile)
        view.profile = *progress->profile;
    return view;
}

static void emit_rank(struct visit *visit, struct rank_view *view, bool straggles)
{
    struct emitter *out = &visit->out;
    emit_object(out, NULL);
    emit_integer(out, "rank", view->rank);
    emit_text(out, "state", rank_state_names[view->state]);
    emit_bool(out, "straggler", straggles);
    emit_integer(out, "rows", view->rows);
    emit_rate(out, "rows_per_second", view->rate);
    emit_text(out, "problem", or_null(buffer_text(&view->problem)));
    emit_text(out, "host", or_null(view->profile.host));
    emit_text(out, "transport", or_null(view->profile.transport));
    emit_text(out, "gpu_path", or_null(view->profile.gpu_path));
    if (view->has_worker) {
        emit_unsigned(out, "stalls", view->profile.stalls);
        visit_emit_age(visit, "last_contact_seconds", view->profile.contact_at);
    } else {
        emit_null(out, "stalls");
        emit_null(out, "last_contact_seconds");
    }
    emit_object_end(out);
}

static size_t take_ranks(struct visit *visit, const struct dataset *dataset, struct rank_view *out)
{
    size_t count = 0;
    for (uint32_t rank = 0; dataset->shards && rank < dataset->launch->world_size; rank++) {
        struct rank_progress progress = rank_progress(dataset, rank, visit->now);
        if (progress.state != RANK_NOT_NEEDED && visit_admits(visit))
            out[count++] = take_rank(&progress, visit->now);
    }
    return count;
}

int route_ranks(struct visit *visit, struct muster_error *error)
{
    struct rank_view *ranks = visit_page_room(visit, sizeof *ranks);
    if (!ranks)
        return FAIL_MEMORY(error);
    struct dataset *dataset;
    TRY(visit_lock_dataset(visit, &dataset, error));
    struct dataset_view view = dataset_view_take(dataset, visit->now);
    size_t count = take_ranks(visit, dataset, ranks);
    admin_unlock(visit->admin);

    dataset_view_emit(visit, "dataset", &view);
    emit_list(&visit->out, "ranks");
    for (size_t i = 0; i < count; i++) {
        emit_rank(visit, &ranks[i], view.straggler.reason && view.straggler.rank == ranks[i].rank);
        buffer_free(&ranks[i].problem);
    }
    visit_end_page(visit, count);
    dataset_view_free(&view);
    return 0;
}
