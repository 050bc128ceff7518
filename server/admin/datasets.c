/* The list of datasets, and of one's ranks. */
#include <math.h>

#include "server/admin/request.h"
#include "server/dataset/saved_summary.h"

static void take_straggler(struct dataset_view *view, const struct dataset *dataset, int64_t now)
{
    struct rank_progress rank;
    if (!dataset_straggler(dataset, now, &rank))
        return;
    view->straggler.reason = rank.state == RANK_PUSHING ? "behind" : rank_state_names[rank.state];
    view->straggler.rank = rank.rank;
    view->straggler.rows = rank.rows;
    if (rank.worker)
        memcpy(view->straggler.host, rank.worker->host, HOST_BYTES);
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
        .has_rows = dataset->participants != NULL,
        .outcome = result_summary_reference(outcome_to_show(dataset)),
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
    result_summary_unreference(view->outcome);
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

static void emit_assembly(struct emitter *out, const struct result_summary *outcome)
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

void dataset_view_emit(struct admin_request *request, const char *key, struct dataset_view *view)
{
    struct emitter *out = &request->out;
    emit_object(out, key);
    emit_text(out, "job", view->job);
    emit_text(out, "name", view->name);
    emit_integer(out, "step", view->step);
    emit_integer(out, "generation", view->generation);
    emit_integer(out, "launch", view->launch);
    emit_text(out, "state", phase_names[view->phase]);
    emit_text(out, "problem",
              or_null(view->outcome ? view->outcome->problem : buffer_text(&view->problem)));
    admin_request_emit_time(request, "opened_at", view->opened_at);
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

int route_datasets(struct admin_request *request, struct muster_error *error)
{
    const struct query *query = &request->query;
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    struct dataset_view *views = admin_request_page_room(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(request->admin);
    for (const struct job *job = NULL; (job = admin_request_next_job(request, job));)
        for (const struct dataset *at = job->datasets; at; at = at->next)
            if ((query->phase == PHASES || query->phase == dataset_phase(at)) &&
                dataset_matches(at, &wanted) && admin_request_admits(request))
                views[count++] = dataset_view_take(at, request->now);
    admin_unlock(request->admin);

    emit_list(&request->out, "datasets");
    for (size_t i = 0; i < count; i++) {
        dataset_view_emit(request, NULL, &views[i]);
        dataset_view_free(&views[i]);
    }
    admin_request_end_page(request, count);
    return 0;
}

struct rank_view {
    uint32_t rank;
    enum rank_state state;
    int64_t rows;
    double rate;
    struct buffer problem;
    bool has_worker;
    struct worker_info worker; /* all zeros if it has none */
};

static struct rank_view take_rank(const struct rank_progress *progress, int64_t now)
{
    struct rank_view view = {progress->rank, progress->state, progress->rows,
                             .has_worker = progress->worker != NULL};
    if (progress->participant)
        view.rate = flow_rates(&progress->participant->flow, now).rows;
    if (progress->problem)
        buffer_printf(&view.problem, "rank %u %s", progress->rank, progress->problem);
    if (progress->worker)
        view.worker = *progress->worker;
    return view;
}

static void emit_rank(struct admin_request *request, struct rank_view *view, bool straggles)
{
    struct emitter *out = &request->out;
    emit_object(out, NULL);
    emit_integer(out, "rank", view->rank);
    emit_text(out, "state", rank_state_names[view->state]);
    emit_bool(out, "straggler", straggles);
    emit_integer(out, "rows", view->rows);
    emit_rate(out, "rows_per_second", view->rate);
    emit_text(out, "problem", or_null(buffer_text(&view->problem)));
    emit_text(out, "host", or_null(view->worker.host));
    emit_text(out, "transport", or_null(view->worker.transport));
    emit_text(out, "gpu_path", or_null(view->worker.gpu_path));
    if (view->has_worker) {
        emit_unsigned(out, "stalls", view->worker.stalls);
        admin_request_emit_age(request, "last_contact_seconds", view->worker.contact_at);
    } else {
        emit_null(out, "stalls");
        emit_null(out, "last_contact_seconds");
    }
    emit_object_end(out);
}

static size_t take_ranks(struct admin_request *request, const struct dataset *dataset,
                         struct rank_view *out)
{
    size_t count = 0;
    for (uint32_t rank = 0; dataset->participants && rank < dataset->launch->world_size; rank++) {
        struct rank_progress progress = rank_progress(dataset, rank, request->now);
        if (progress.state != RANK_NOT_NEEDED && admin_request_admits(request))
            out[count++] = take_rank(&progress, request->now);
    }
    return count;
}

int route_ranks(struct admin_request *request, struct muster_error *error)
{
    struct rank_view *ranks = admin_request_page_room(request, sizeof *ranks);
    if (!ranks)
        return FAIL_MEMORY(error);
    struct dataset *dataset;
    TRY(admin_request_lock_dataset(request, &dataset, error));
    struct dataset_view view = dataset_view_take(dataset, request->now);
    size_t count = take_ranks(request, dataset, ranks);
    admin_unlock(request->admin);

    dataset_view_emit(request, "dataset", &view);
    emit_list(&request->out, "ranks");
    for (size_t i = 0; i < count; i++) {
        emit_rank(request, &ranks[i],
                  view.straggler.reason && view.straggler.rank == ranks[i].rank);
        buffer_free(&ranks[i].problem);
    }
    admin_request_end_page(request, count);
    dataset_view_free(&view);
    return 0;
}
