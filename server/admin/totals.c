/* The series of server/base/stats.h, for Prometheus and as JSON. The totals name no job, so anyone
 * may ask for them. */
#include <math.h>
#include <stdlib.h>

#include "common/compute/budget.h"
#include "common/transport/transport.h"
#include "server/admin/nics.h"
#include "server/admin/request.h"
#include "server/job/session.h"

static const struct series {
    enum series_kind kind;
    const char *name;
    const char *help;
    size_t offset;
} all_series[] = {
#define DESCRIBE(kind, name, help) {SERIES_##kind, #name, help, offsetof(struct stats, name)},
    EACH_SERIES(DESCRIBE)
#undef DESCRIBE
};

/* The series that each job has too. */
static const size_t job_series_offsets[] = {
    offsetof(struct stats, rows_received),  offsetof(struct stats, received_bytes),
    offsetof(struct stats, conflicts),      offsetof(struct stats, datasets_failed),
    offsetof(struct stats, metrics_failed), offsetof(struct stats, ranks_lost),
    offsetof(struct stats, workers_lost),   offsetof(struct stats, workers),
    offsetof(struct stats, stored_bytes),   offsetof(struct stats, memory_used_bytes),
};

/* The label of the jobs past MAX_JOBS_WITH_SERIES together. No job can have this name. */
#define OTHER_JOBS "@other"

enum { BY_TRANSPORT, BY_GPU_PATH, BREAKDOWNS };
enum { MAX_LABEL_VALUES = 8 };

/* Only these values are ever labels, whatever a worker reports. */
static const struct {
    const char *name;
    const char *label;
    const char *help;
    const char *const *values;
} breakdowns[BREAKDOWNS] = {
    {"workers_by_transport", "transport", "Connected workers, by how their rows travel.",
     transport_names},
    {"workers_by_gpu_path", "gpu_path", "Connected workers, by how their GPUs' rows travel.",
     (const char *const[]){"dmabuf", "peermem", "pinned", "pageable", NULL}},
};

struct totals {
    struct stats stats;
    int64_t workers[BREAKDOWNS][MAX_LABEL_VALUES];
};

/* One job's counters and gauges. */
struct job_stats {
    char name[MAX_JOB_NAME_BYTES + 1];
    int64_t idle_since; /* NEVER while it is in use */
    size_t newer_jobs;  /* how many were made after it */
    struct stats stats;
};

/* Adds one to the count of workers whose transport or GPU path is named `value`. `breakdown` says
 * which of the two: BY_TRANSPORT or BY_GPU_PATH. An unknown name is not counted. */
static void count_worker_by(struct totals *totals, size_t breakdown, const char *value)
{
    for (size_t i = 0; breakdowns[breakdown].values[i]; i++)
        totals->workers[breakdown][i] += strcmp(value, breakdowns[breakdown].values[i]) == 0;
}

/* Adds one client's session to its job's `stats`: as a reader (a connected client with no rank), a
 * disconnected worker, or a connected worker, which is also counted in the totals by transport and
 * GPU path. */
static void count_session(struct totals *totals, struct stats *stats, const struct session *session)
{
    const struct worker_status *worker = &session->worker->status;
    bool connected = worker->presence == WORKER_CONNECTED;
    if (!session->launch) {
        stats->readers += connected;
    } else if (!connected) {
        stats->workers_disconnected++;
    } else {
        stats->workers++;
        count_worker_by(totals, BY_TRANSPORT, worker->transport);
        count_worker_by(totals, BY_GPU_PATH, worker->gpu_path);
    }
}

/* Adds a dataset to the gauges of datasets, stored bytes, memory and the longest wait for a
 * straggler. Takes the rows lock. */
static void count_dataset(struct stats *stats, struct dataset *dataset, int64_t now)
{
    enum phase phase = dataset_phase(dataset);
    stats->datasets++;
    stats->datasets_open += phase == PHASE_OPEN;
    stats->datasets_scoring += phase == PHASE_SCORING;
    if (phase == PHASE_OPEN)
        stats->straggler_wait_seconds =
            fmax(stats->straggler_wait_seconds, seconds_of(dataset_waited_ms(dataset, now)));
    if (dataset->results.whole)
        stats->memory_used_bytes +=
            (double)dataset->results.whole->table.row_count * sizeof(struct row_ref);
    lock_acquire(&dataset->rows.lock);
    const struct store *store = dataset->rows.store;
    if (store)
        stats->memory_used_bytes +=
            (double)(store->space.memory_bytes + store_chunk_list_bytes(store));
    stats->stored_bytes += (double)dataset->rows.totals.bytes;
    if (dataset->job->journal)
        stats->disk_used_bytes += (double)dataset->rows.totals.bytes;
    else if (dataset->rows.spilled)
        stats->disk_used_bytes += (double)dataset->rows.spilled->size;
    else if (store)
        stats->disk_used_bytes += (double)store->space.file.size;
    lock_release(&dataset->rows.lock);
}

/* Sets the counters of pushes, rows and bytes, and the rates, from a meter. */
static void set_traffic(struct stats *stats, const struct traffic_meter *meter, int64_t now)
{
    struct traffic_reading traffic = traffic_meter_read(meter, now);
    stats->pushes = (double)traffic.total.pushes;
    stats->rows_received = (double)traffic.total.rows;
    stats->received_bytes = (double)traffic.total.bytes;
    stats->rows_per_second = traffic.rows_per_second;
    stats->bytes_per_second = traffic.bytes_per_second;
}

/* Appends a job's `gauges` and its counters to the array of `struct job_stats` in `jobs`. Needs the
 * job's lock. */
static void append_job_stats(struct buffer *jobs, const struct job *job, const struct stats *gauges,
                             int64_t now)
{
    struct job_stats added = {.idle_since = job_is_in_use(job) ? NEVER : MIN(job->idle_since, now),
                              .newer_jobs = jobs->size / sizeof added,
                              .stats = counters_read(&job->context.counters)};
    memcpy(added.name, job->context.name, sizeof added.name);
    stats_add(&added.stats, gauges);
    set_traffic(&added.stats, &job->traffic, now);
    buffer_append(jobs, &added, sizeof added);
}

/* Gathers every counter, gauge and rate of the aggregator, locking each job in turn. Also appends
 * to `jobs` a `struct job_stats` for the job `shown`: for each if that is "", and none if NULL. */
static struct totals collect_totals(struct admin *admin, int64_t now, const char *shown,
                                    struct buffer *jobs)
{
    const struct aggregator *aggregator = admin->aggregator;
    struct totals totals = {counters_read(&aggregator->counters)};
    struct stats *stats = &totals.stats;
    double longest_wait = 0;
    for (struct job *job = NULL; (job = admin_lock_next_job(admin, "", job));) {
        struct stats gauges = {.jobs = 1};
        for (const struct session *session = job_newest_session(job); session;
             session = session_next(session))
            count_session(&totals, &gauges, session);
        for (struct dataset_entry *entry = job->datasets; entry;
             entry = entry_next(entry, LIST_ALL))
            count_dataset(&gauges, &entry->dataset, now);
        longest_wait = fmax(longest_wait, gauges.straggler_wait_seconds);
        stats_add(stats, &gauges);
        if (shown && (!*shown || strcmp(shown, job->context.name) == 0))
            append_job_stats(jobs, job, &gauges, now);
    }

    set_traffic(stats, &aggregator->traffic, now);
    stats->straggler_wait_seconds = longest_wait;
    stats->pinned_bytes = (double)aggregator->pinned_size;
    stats->ready = admin->readiness == READY;
    stats->start_time_seconds = seconds_of(admin->started_at + aggregator->epoch_ms);
    stats->memory_used_bytes = (double)budget_in_use();
    stats->memory_budget_bytes = (double)admin->memory_budget;
    stats->pinned_budget_bytes = (double)aggregator->pinned_budget;
    if (admin->measure)
        admin->measure(admin, stats);
    return totals;
}

/* Reads from `stats` the counter, gauge or rate that `series` describes, rounded to six decimal
 * places. */
static double series_value(const struct series *series, const struct stats *stats)
{
    double value = *(const double *)((const char *)stats + series->offset);
    return value == floor(value) ? value : round(value * 1e6) / 1e6;
}

/* What follows a series' name in Prometheus. */
static const char *suffix_of(const struct series *series)
{
    return series->kind == SERIES_COUNTER ? "_total" : "";
}

/* Appends the HELP and TYPE lines of a series, whose name follows `prefix`, in Prometheus's text
 * format. */
static void append_prometheus_heading(struct buffer *out, const char *prefix,
                                      const struct series *series)
{
    buffer_printf(out, "# HELP %s%s%s %s\n", prefix, series->name, suffix_of(series), series->help);
    buffer_printf(out, "# TYPE %s%s%s %s\n", prefix, series->name, suffix_of(series),
                  series->kind == SERIES_COUNTER ? "counter" : "gauge");
}

/* Appends one of the totals in Prometheus's text format: its heading, then its value. */
static void append_prometheus_total(struct buffer *out, const struct series *series,
                                    const struct stats *stats)
{
    append_prometheus_heading(out, "muster_", series);
    buffer_printf(out, "muster_%s%s %.15g\n", series->name, suffix_of(series),
                  series_value(series, stats));
}

/* Appends the counts of workers by transport and by GPU path, in Prometheus's text format. */
static void append_prometheus_breakdowns(struct buffer *out, const struct totals *totals)
{
    for (size_t i = 0; i < BREAKDOWNS; i++) {
        append_prometheus_heading(
            out, "muster_", &(struct series){SERIES_GAUGE, breakdowns[i].name, breakdowns[i].help});
        for (size_t j = 0; breakdowns[i].values[j]; j++)
            buffer_printf(out, "muster_%s{%s=\"%s\"} %ld\n", breakdowns[i].name,
                          breakdowns[i].label, breakdowns[i].values[j], totals->workers[i][j]);
    }
}

/* For qsort: puts the job that was in use more recently first, or else the newer. */
static int compare_by_last_use(const void *left, const void *right)
{
    const struct job_stats *a = left, *b = right;
    if (a->idle_since != b->idle_since)
        return a->idle_since > b->idle_since ? -1 : 1;
    return (a->newer_jobs > b->newer_jobs) - (a->newer_jobs < b->newer_jobs);
}

/* Appends one job's value of a series, in Prometheus's text format. The label is not "job", which
 * Prometheus sets itself, and a job's name has nothing to escape. */
static void append_prometheus_job(struct buffer *out, const struct series *series, const char *job,
                                  double value)
{
    buffer_printf(out, "muster_job_%s%s{muster_job=\"%s\"} %.15g\n", series->name,
                  suffix_of(series), job, value);
}

/* Appends a series' value for the first MAX_JOBS_WITH_SERIES of `jobs`, and for a gauge the sum of
 * the rest. A counter gets no such sum, which would jump as jobs joined and left it. */
static void append_prometheus_jobs(struct buffer *out, const struct series *series,
                                   const struct job_stats *jobs, size_t count)
{
    append_prometheus_heading(out, "muster_job_", series);
    double others = 0;
    for (size_t i = 0; i < count; i++) {
        double value = series_value(series, &jobs[i].stats);
        if (i < MAX_JOBS_WITH_SERIES)
            append_prometheus_job(out, series, jobs[i].name, value);
        else
            others += value;
    }
    if (count > MAX_JOBS_WITH_SERIES && series->kind == SERIES_GAUGE)
        append_prometheus_job(out, series, OTHER_JOBS, others);
}

void series_to_prometheus(struct admin *admin, const char *job, int64_t now, struct buffer *out)
{
    append_prometheus_heading(out, "muster_",
                              &(struct series){SERIES_GAUGE, "build_info",
                                               "1, with the aggregator's version as a label."});
    buffer_printf(out, "muster_build_info{version=\"" MUSTER_VERSION "\"} 1\n");

    /* A recovery changes jobs without their locks, and zeros would pass for facts. */
    bool known = admin->readiness != RECOVERING;
    struct buffer collected = {0};
    struct totals totals = known ? collect_totals(admin, now, job, &collected) : (struct totals){0};
    out->failed |= collected.failed;
    struct job_stats *jobs = (struct job_stats *)collected.data;
    size_t job_count = collected.size / sizeof *jobs;
    if (job_count)
        qsort(jobs, job_count, sizeof *jobs, compare_by_last_use);
    for (const struct series *at = all_series; at < all_series + COUNT_OF(all_series); at++) {
        if (at->kind != SERIES_RATE && (known || at->offset == offsetof(struct stats, ready)))
            append_prometheus_total(out, at, &totals.stats);
        for (size_t i = 0; known && job && i < COUNT_OF(job_series_offsets); i++)
            if (at->offset == job_series_offsets[i])
                append_prometheus_jobs(out, at, jobs, job_count);
    }
    if (known) {
        append_prometheus_breakdowns(out, &totals);
        nics_to_prometheus(admin, now, out);
    }
    buffer_free(&collected);
}

int route_totals(struct admin_request *request, struct muster_error *error)
{
    (void)error;
    struct emitter *out = &request->out;
    struct totals totals = collect_totals(request->admin, request->now, NULL, NULL);
    emit_text(out, "version", MUSTER_VERSION);
    for (const struct series *at = all_series; at < all_series + COUNT_OF(all_series); at++) {
        double value = series_value(at, &totals.stats);
        if (at->kind == SERIES_RATE)
            emit_rate(out, at->name, value);
        else if (strstr(at->name, "_seconds") || !(value < 0x1p64))
            emit_double(out, at->name, value);
        else
            emit_unsigned(out, at->name, (uint64_t)value);
    }
    for (size_t i = 0; i < BREAKDOWNS; i++) {
        emit_object(out, breakdowns[i].name);
        for (size_t j = 0; breakdowns[i].values[j]; j++)
            emit_integer(out, breakdowns[i].values[j], totals.workers[i][j]);
        emit_object_end(out);
    }
    nics_emit(request->admin, request->now, out);
    return 0;
}
