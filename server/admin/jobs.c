/* The lists of jobs and of workers. */
#include "server/admin/request.h"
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
        if (session->worker->presence == WORKER_CONNECTED)
            ++*(session->launch ? &view.workers : &view.readers);
    for (const struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
        view.datasets_open += !dataset_is_closed(dataset);
        view.stored_bytes += dataset->bytes;
    }
    return view;
}

static void emit_rates(struct admin_request *request, const struct flow *flow)
{
    struct rates rates = flow_rates(flow, request->now);
    emit_rate(&request->out, "rows_per_second", rates.rows);
    emit_rate(&request->out, "bytes_per_second", rates.bytes);
}

static void emit_job(struct admin_request *request, const struct job_view *job)
{
    struct emitter *out = &request->out;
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
    emit_rates(request, &job->flow);
    emit_object_end(out);
}

int route_jobs(struct admin_request *request, struct muster_error *error)
{
    struct job_view *views = admin_request_page_room(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(request->admin);
    for (const struct job *job = NULL; (job = admin_request_next_job(request, job));)
        if (admin_request_admits(request))
            views[count++] = take_job(job);
    admin_unlock(request->admin);

    emit_list(&request->out, "jobs");
    for (size_t i = 0; i < count; i++)
        emit_job(request, &views[i]);
    admin_request_end_page(request, count);
    return 0;
}

struct worker_view {
    char job[MAX_JOB_NAME_BYTES + 1];
    int64_t launch;
    struct worker_info worker;
};

static struct worker_view take_worker(const struct launch *launch, const struct worker_info *worker)
{
    struct worker_view view = {.launch = launch->number, .worker = *worker};
    memcpy(view.job, launch->job->name, sizeof view.job);
    return view;
}

/* The newest worker of each rank, here or gone, and then any others that are still here. */
static size_t take_workers(struct admin_request *request, const struct job *job,
                           struct worker_view *out)
{
    size_t count = 0;
    const struct launch *launch = job->launches;
    for (uint32_t rank = 0; launch && rank < launch->world_size; rank++)
        if (launch->slots[rank].worker && admin_request_admits(request))
            out[count++] = take_worker(launch, launch->slots[rank].worker);
    for (const struct session *at = job->sessions; at; at = at->next)
        if (at->launch && at->launch->slots[at->rank].worker != at->worker &&
            admin_request_admits(request))
            out[count++] = take_worker(at->launch, at->worker);
    return count;
}

static void emit_worker(struct admin_request *request, const struct worker_view *view)
{
    static const char *const states[] = {[WORKER_DISCONNECTED] = "disconnected",
                                         [WORKER_CONNECTED] = "connected",
                                         [WORKER_LEFT] = "left",
                                         [WORKER_LOST] = "lost"};
    const struct worker_info *worker = &view->worker;
    struct emitter *out = &request->out;
    emit_object(out, NULL);
    emit_text(out, "job", view->job);
    emit_integer(out, "launch", view->launch);
    emit_integer(out, "rank", worker->rank);
    emit_text(out, "host", worker->host);
    emit_integer(out, "pid", worker->pid);
    emit_text(out, "state", states[worker->presence]);
    emit_text(out, "transport", or_null(worker->transport));
    emit_text(out, "transport_notes", worker->transport_notes);
    emit_text(out, "gpu_path", or_null(worker->gpu_path));
    emit_text(out, "gpu_notes", worker->gpu_notes);
    emit_unsigned(out, "pushes", worker->flow.pushes);
    emit_unsigned(out, "rows", worker->flow.rows);
    emit_unsigned(out, "bytes", worker->flow.bytes);
    emit_rates(request, &worker->flow);
    emit_unsigned(out, "unacknowledged_bytes", worker->unacknowledged_bytes);
    emit_unsigned(out, "stalls", worker->stalls);
    emit_double(out, "stalled_seconds", (double)worker->stalled_ms / 1000);
    emit_unsigned(out, "reconnects", worker->reconnects);
    admin_request_emit_age(request, "last_contact_seconds", worker->contact_at);
    emit_object_end(out);
}

int route_workers(struct admin_request *request, struct muster_error *error)
{
    struct worker_view *views = admin_request_page_room(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    admin_lock(request->admin);
    for (const struct job *job = NULL; (job = admin_request_next_job(request, job));)
        count += take_workers(request, job, views + count);
    admin_unlock(request->admin);

    emit_list(&request->out, "workers");
    for (size_t i = 0; i < count; i++)
        emit_worker(request, &views[i]);
    admin_request_end_page(request, count);
    return 0;
}
