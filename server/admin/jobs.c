/* The lists of jobs and of workers. */
#include "server/admin/visit.h"
#include "server/job/session.h"

struct job_view {
    char name[MAX_JOB_NAME_BYTES + 1];
    int64_t launch; /* 0 if only readers have come */
    uint32_t world_size;
    uint64_t workers, readers, datasets, datasets_open, stored_bytes;
    struct flow flow;
};

static struct job_view take_job(const struct job *job)
{
    struct job_view view = {.datasets = job->dataset_count, .flow = job->flow};
    memcpy(view.name, job->name, sizeof view.name);
    if (job->launches) {
        view.launch = job->launches->number;
        view.world_size = job->launches->world_size;
    }
    for (const struct session *session = job->sessions; session; session = session->next)
        if (session->profile->presence == WORKER_CONNECTED)
            ++*(session->launch ? &view.workers : &view.readers);
    for (const struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
        view.datasets_open += !dataset_is_settled(dataset);
        view.stored_bytes += dataset->bytes;
    }
    return view;
}

static void emit_rates(struct visit *visit, const struct flow *flow)
{
    struct rates rates = flow_rates(flow, visit->now);
    emit_rate(&visit->out, "rows_per_second", rates.rows);
    emit_rate(&visit->out, "bytes_per_second", rates.bytes);
}

static void emit_job(struct visit *visit, const struct job_view *job)
{
    struct emitter *out = &visit->out;
    emit_object(out, NULL);
    emit_text(out, "job", job->name);
    emit_integer(out, "launch", job->launch);
    emit_integer(out, "world_size", job->world_size);
    emit_unsigned(out, "workers", job->workers);
    emit_unsigned(out, "readers", job->readers);
    emit_unsigned(out, "datasets", job->datasets);
    emit_unsigned(out, "datasets_open", job->datasets_open);
    emit_unsigned(out, "rows_received", job->flow.rows);
    emit_unsigned(out, "received_bytes", job->flow.bytes);
    emit_unsigned(out, "stored_bytes", job->stored_bytes);
    emit_rates(visit, &job->flow);
    emit_object_end(out);
}

int route_jobs(struct visit *visit, struct muster_error *error)
{
    struct job_view *views = visit_page_room(visit, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(visit->admin);
    for (const struct job *job = NULL; (job = visit_next_job(visit, job));)
        if (visit_admits(visit))
            views[count++] = take_job(job);
    admin_unlock(visit->admin);

    emit_list(&visit->out, "jobs");
    for (size_t i = 0; i < count; i++)
        emit_job(visit, &views[i]);
    visit_end_page(visit, count);
    return 0;
}

struct worker_view {
    char job[MAX_JOB_NAME_BYTES + 1];
    int64_t launch;
    struct profile profile;
};

static struct worker_view take_worker(const struct launch *launch, const struct profile *profile)
{
    struct worker_view view = {.launch = launch->number, .profile = *profile};
    memcpy(view.job, launch->job->name, sizeof view.job);
    return view;
}

/* The newest worker of each rank, here or gone, and then any others that are still here. */
static size_t take_workers(struct visit *visit, const struct job *job, struct worker_view *out)
{
    size_t count = 0;
    const struct launch *launch = job->launches;
    for (uint32_t rank = 0; launch && rank < launch->world_size; rank++)
        if (launch->seats[rank].profile && visit_admits(visit))
            out[count++] = take_worker(launch, launch->seats[rank].profile);
    for (const struct session *at = job->sessions; at; at = at->next)
        if (at->launch && at->launch->seats[at->rank].profile != at->profile && visit_admits(visit))
            out[count++] = take_worker(at->launch, at->profile);
    return count;
}

static void emit_worker(struct visit *visit, const struct worker_view *worker)
{
    static const char *const states[] = {[WORKER_DISCONNECTED] = "disconnected",
                                         [WORKER_CONNECTED] = "connected",
                                         [WORKER_LEFT] = "left",
                                         [WORKER_LOST] = "lost"};
    const struct profile *profile = &worker->profile;
    struct emitter *out = &visit->out;
    emit_object(out, NULL);
    emit_text(out, "job", worker->job);
    emit_integer(out, "launch", worker->launch);
    emit_integer(out, "rank", profile->rank);
    emit_text(out, "host", profile->host);
    emit_integer(out, "pid", profile->pid);
    emit_text(out, "state", states[profile->presence]);
    emit_text(out, "transport", or_null(profile->transport));
    emit_text(out, "transport_notes", profile->transport_notes);
    emit_text(out, "gpu_path", or_null(profile->gpu_path));
    emit_text(out, "gpu_notes", profile->gpu_notes);
    emit_unsigned(out, "pushes", profile->flow.pushes);
    emit_unsigned(out, "rows", profile->flow.rows);
    emit_unsigned(out, "bytes", profile->flow.bytes);
    emit_rates(visit, &profile->flow);
    emit_unsigned(out, "unacknowledged_bytes", profile->unacknowledged_bytes);
    emit_unsigned(out, "stalls", profile->stalls);
    emit_double(out, "stalled_seconds", (double)profile->stalled_ms / 1000);
    emit_unsigned(out, "reconnects", profile->reconnects);
    visit_emit_age(visit, "last_contact_seconds", profile->contact_at);
    emit_object_end(out);
}

int route_workers(struct visit *visit, struct muster_error *error)
{
    struct worker_view *views = visit_page_room(visit, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(visit->admin);
    for (const struct job *job = NULL; (job = visit_next_job(visit, job));)
        count += take_workers(visit, job, views + count);
    admin_unlock(visit->admin);

    emit_list(&visit->out, "workers");
    for (size_t i = 0; i < count; i++)
        emit_worker(visit, &views[i]);
    visit_end_page(visit, count);
    return 0;
}
