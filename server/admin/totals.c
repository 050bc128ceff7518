/* The series of server/base/stats.h, for Prometheus and as JSON. They name no job, so anyone may
 * ask. */
#include <math.h>

#include "common/compute/budget.h"
#include "common/transport/transport.h"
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

/* Adds one to the count of workers whose transport or GPU path is named `value`. `breakdown` says
 * which of the two: BY_TRANSPORT or BY_GPU_PATH. An unknown name is not counted. */
static void count_worker_by(struct totals *totals, size_t breakdown, const char *value)
{
    for (size_t i = 0; breakdowns[breakdown].values[i]; i++)
        totals->workers[breakdown][i] += strcmp(value, breakdowns[breakdown].values[i]) == 0;
}

/* Adds one client's session to the totals: as a reader (a connected client with no rank), a
 * disconnected worker, or a connected worker, which is also counted by transport and GPU path. */
static void count_session(struct totals *totals, const struct session *session)
{
    const struct worker_status *worker = &session->worker->status;
    bool connected = worker->presence == WORKER_CONNECTED;
    if (!session->launch) {
        totals->stats.readers += connected;
    } else if (!connected) {
        totals->stats.workers_disconnected++;
    } else {
        totals->stats.workers++;
        count_worker_by(totals, BY_TRANSPORT, worker->transport);
        count_worker_by(totals, BY_GPU_PATH, worker->gpu_path);
    }
}

/* Adds a dataset to the gauges of datasets, stored bytes and the longest wait for a straggler.
 * Takes the rows lock. */
static void count_dataset(struct stats *stats, struct dataset *dataset, int64_t now)
{
    enum phase phase = dataset_phase(dataset);
    stats->datasets++;
    stats->datasets_open += phase == PHASE_OPEN;
    stats->datasets_scoring += phase == PHASE_SCORING;
    if (phase == PHASE_OPEN)
        stats->straggler_wait_seconds =
            fmax(stats->straggler_wait_seconds, seconds_of(dataset_waited_ms(dataset, now)));
    lock_acquire(&dataset->rows.lock);
    stats->stored_bytes += (double)dataset->rows.totals.bytes;
    if (dataset->job->journal)
        stats->disk_used_bytes += (double)dataset->rows.totals.bytes;
    else if (dataset->rows.spilled)
        stats->disk_used_bytes += (double)dataset->rows.spilled->size;
    else if (dataset->rows.store)
        stats->disk_used_bytes += (double)dataset->rows.store->space.file.size;
    lock_release(&dataset->rows.lock);
}

/* Gathers every counter, gauge and rate of the aggregator, locking each job in turn. */
static struct totals collect_totals(struct admin *admin, int64_t now)
{
    const struct aggregator *aggregator = admin->aggregator;
    struct totals totals = {counters_read(&aggregator->counters)};
    struct stats *stats = &totals.stats;
    for (struct job *job = NULL; (job = admin_lock_next_job(admin, "", job));) {
        stats->jobs++;
        for (const struct session *session = job_newest_session(job); session;
             session = session_next(session))
            count_session(&totals, session);
        for (struct dataset_entry *entry = job->datasets; entry;
             entry = entry_next(entry, LIST_ALL))
            count_dataset(stats, &entry->dataset, now);
    }

    struct traffic_reading traffic = traffic_meter_read(&aggregator->traffic, now);
    stats->pushes = (double)traffic.total.pushes;
    stats->rows_received = (double)traffic.total.rows;
    stats->received_bytes = (double)traffic.total.bytes;
    stats->rows_per_second = traffic.rows_per_second;
    stats->bytes_per_second = traffic.bytes_per_second;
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

/* Appends a series' HELP and TYPE lines, in Prometheus's text format. `counter` makes it a counter,
 * named with "_total", and not a gauge. */
static void append_prometheus_heading(struct buffer *out, const char *name, bool counter,
                                      const char *help)
{
    const char *suffix = counter ? "_total" : "";
    buffer_printf(out, "# HELP muster_%s%s %s\n# TYPE muster_%s%s %s\n", name, suffix, help, name,
                  suffix, counter ? "counter" : "gauge");
}

/* Appends one counter or gauge in Prometheus' text format: its heading, then its value. */
static void append_prometheus_series(struct buffer *out, const struct series *series,
                                     const struct stats *stats)
{
    bool counter = series->kind == SERIES_COUNTER;
    append_prometheus_heading(out, series->name, counter, series->help);
    buffer_printf(out, "muster_%s%s %.15g\n", series->name, counter ? "_total" : "",
                  series_value(series, stats));
}

void totals_to_prometheus(struct admin *admin, int64_t now, struct buffer *out)
{
    append_prometheus_heading(out, "build_info", false,
                              "1, with the aggregator's version as a label.");
    buffer_printf(out, "muster_build_info{version=\"" MUSTER_VERSION "\"} 1\n");

    /* A recovery changes jobs without their locks, and zeros would pass for facts. */
    bool known = admin->readiness != RECOVERING;
    struct totals totals = known ? collect_totals(admin, now) : (struct totals){0};
    for (const struct series *at = all_series; at < all_series + COUNT_OF(all_series); at++)
        if (at->kind != SERIES_RATE && (known || at->offset == offsetof(struct stats, ready)))
            append_prometheus_series(out, at, &totals.stats);
    for (size_t i = 0; known && i < BREAKDOWNS; i++) {
        append_prometheus_heading(out, breakdowns[i].name, false, breakdowns[i].help);
        for (size_t j = 0; breakdowns[i].values[j]; j++)
            buffer_printf(out, "muster_%s{%s=\"%s\"} %ld\n", breakdowns[i].name,
                          breakdowns[i].label, breakdowns[i].values[j], totals.workers[i][j]);
    }
}

int route_totals(struct admin_request *request, struct muster_error *error)
{
    (void)error;
    struct emitter *out = &request->out;
    struct totals totals = collect_totals(request->admin, request->now);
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
    return 0;
}
