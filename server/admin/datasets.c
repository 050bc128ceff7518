/* The list of datasets, and of one's ranks. */
#include <math.h>

#include "server/admin/request.h"

/* Fills in `view->straggler` with the rank that the dataset is most delayed by, if there is one.
 * The caller holds the dataset's rows lock. */
static void copy_straggler(struct dataset_view *view, const struct dataset *dataset, int64_t now)
{
    struct rank_progress rank;
    if (!dataset_straggler(dataset, now, &rank))
        return;
    view->straggler.reason = rank.state == RANK_PUSHING ? "behind" : rank_state_names[rank.state];
    view->straggler.rank = rank.rank;
    view->straggler.rows = rank.rows;
    if (rank.worker)
        memcpy(view->straggler.host, rank.worker->status.host, HOST_BYTES);
}

struct dataset_view dataset_view_take(struct dataset *dataset, int64_t now)
{
    const struct dataset_spec *spec = dataset->spec;
    const struct dataset_members *members = &dataset->members;
    struct dataset_view view = {
        .step = spec->step,
        .generation = spec->generation,
        .launch = dataset->launch->number,
        .opened_at = spec->opened_at,
        .expected_rows = dataset->rows.expected,
        .waited_ms = dataset_waited_ms(dataset, now),
        .phase = dataset_phase(dataset),
        .ranks = spec->ranks,
        .joined = members->joined,
        .finished = members->joined - members->open - members->lost,
        .lost = members->lost,
        .rate = traffic_meter_read(&dataset->rows.traffic, now).rows_per_second,
        .has_rows = dataset->rows.location != ROWS_DROPPED,
        .summary = result_summary_reference(dataset_summary_to_show(dataset)),
    };
    memcpy(view.job, dataset->job->name, sizeof view.job);
    memcpy(view.name, spec->name, sizeof view.name);
    if (view.phase == PHASE_FAILED && !view.summary && dataset->rows.damage)
        buffer_printf(&view.problem, "%s is damaged: %s", spec->title, dataset->rows.damage);
    else if (view.phase == PHASE_FAILED && !view.summary)
        buffer_printf(&view.problem, "%s", dataset_failure_message(dataset));
    lock_acquire(&dataset->rows.lock);
    view.rows = dataset->rows.totals.count;
    view.bytes = dataset->rows.totals.bytes;
    copy_straggler(&view, dataset, now);
    lock_release(&dataset->rows.lock);
    return view;
}

void dataset_view_free(struct dataset_view *view)
{
    result_summary_unreference(view->summary);
    buffer_free(&view->problem);
}

/* Writes a count as JSON, or null if it is negative, which means that it is not known. */
static void emit_count(struct emitter *out, const char *key, int64_t count)
{
    if (count >= 0)
        emit_integer(out, key, count);
    else
        emit_null(out, key);
}

/* Writes the JSON member "straggler": the rank that is holding the dataset up, or null. */
static void emit_straggler(struct emitter *out, const struct dataset_view *view)
{
    if (!view->straggler.reason) {
        emit_null(out, "straggler");
        return;
    }
    emit_object(out, "straggler");
    emit_integer(out, "rank", view->straggler.rank);
    emit_text(out, "host", null_if_empty(view->straggler.host));
    emit_text(out, "reason", view->straggler.reason);
    emit_integer(out, "rows", view->straggler.rows);
    emit_double(out, "waited_seconds", seconds_of(view->waited_ms));
    emit_object_end(out);
}

/* Writes a result's counts of rows, duplicates and conflicts, and its timings, as JSON members.
 * They are null if `built` is NULL. */
static void emit_summary_counts(struct emitter *out, const struct result_summary *built)
{
    struct muster_summary summary = {.rows = -1, .duplicates = -1, .conflicts = -1};
    if (built) {
        struct codec codec = codec_reader(built->encoded.data, built->encoded.size);
        summary_codec(&codec, &summary);
        out->text.failed |= codec.failed;
        codec_free(&codec);
    }
    emit_count(out, "rows", summary.rows);
    emit_count(out, "duplicates", summary.duplicates);
    emit_count(out, "conflicts", summary.conflicts);
    emit_float(out, "assembly_seconds", built ? (float)built->assembly_seconds : NAN);
    emit_float(out, "metric_seconds", built ? (float)built->metric_seconds : NAN);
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
              null_if_empty(view->summary ? view->summary->problem : buffer_text(&view->problem)));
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
    emit_summary_counts(out, view->summary);
    emit_straggler(out, view);
    emit_object_end(out);
}

int route_datasets(struct admin_request *request, struct muster_error *error)
{
    const struct query *query = &request->query;
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    struct dataset_view *views = admin_request_alloc_page(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    for (struct job *job = NULL;
         (job = admin_lock_next_job(request->admin, request->query.job, job));)
        for (struct dataset_entry *at = job->datasets; at; at = entry_next(at, LIST_ALL))
            if ((query->phase == PHASES || query->phase == dataset_phase(&at->dataset)) &&
                dataset_spec_matches(at->dataset.spec, &wanted) &&
                admin_request_count_match(request))
                views[count++] = dataset_view_take(&at->dataset, request->now);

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
    struct worker_status worker; /* all zeros if it has none */
    int64_t contact_at;
};

/* Copies what the API shows of one rank of a dataset, for use after the locks are released. */
static struct rank_view copy_rank(const struct rank_progress *progress, int64_t now)
{
    struct rank_view view = {progress->rank, progress->state, progress->rows,
                             .has_worker = progress->worker != NULL};
    if (progress->participant)
        view.rate = traffic_meter_read(&progress->participant->traffic, now).rows_per_second;
    if (progress->problem)
        buffer_printf(&view.problem, "rank %u %s", progress->rank, progress->problem);
    if (progress->worker) {
        view.worker = progress->worker->status;
        view.contact_at = progress->worker->contact_at;
    }
    return view;
}

/* Writes one rank's progress in a dataset as a JSON object. `straggles` says that this rank is
 * holding the dataset up. */
static void emit_rank(struct admin_request *request, struct rank_view *view, bool straggles)
{
    struct emitter *out = &request->out;
    emit_object(out, NULL);
    emit_integer(out, "rank", view->rank);
    emit_text(out, "state", rank_state_names[view->state]);
    emit_bool(out, "straggler", straggles);
    emit_integer(out, "rows", view->rows);
    emit_rate(out, "rows_per_second", view->rate);
    emit_text(out, "problem", null_if_empty(buffer_text(&view->problem)));
    emit_text(out, "host", null_if_empty(view->worker.host));
    emit_text(out, "transport", null_if_empty(view->worker.transport));
    emit_text(out, "gpu_path", null_if_empty(view->worker.gpu_path));
    if (view->has_worker) {
        emit_unsigned(out, "stalls", view->worker.stalls);
        admin_request_emit_age(request, "last_contact_seconds", view->contact_at);
    } else {
        emit_null(out, "stalls");
        emit_null(out, "last_contact_seconds");
    }
    emit_object_end(out);
}

/* Copies to `out` the progress of the dataset's ranks that fall on the requested page, and returns
 * how many it copied. Every rank that takes part, on the page or not, is counted in the request's
 * total. Takes the dataset's rows lock. */
static size_t copy_ranks(struct admin_request *request, struct dataset *dataset,
                         struct rank_view *out)
{
    size_t count = 0;
    lock_acquire(&dataset->rows.lock);
    for (uint32_t rank = 0; dataset->members.participants && rank < dataset->spec->world_size;
         rank++) {
        struct rank_progress progress = rank_progress(dataset, rank, request->now);
        if (progress.state != RANK_NOT_NEEDED && admin_request_count_match(request))
            out[count++] = copy_rank(&progress, request->now);
    }
    lock_release(&dataset->rows.lock);
    return count;
}

int route_ranks(struct admin_request *request, struct muster_error *error)
{
    struct rank_view *ranks = admin_request_alloc_page(request, sizeof *ranks);
    if (!ranks)
        return FAIL_MEMORY(error);
    struct dataset_entry *entry;
    TRY(admin_request_lock_dataset(request, &entry, error));
    struct dataset_view view = dataset_view_take(&entry->dataset, request->now);
    size_t count = copy_ranks(request, &entry->dataset, ranks);
    admin_release_job(request->admin, entry->job);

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
