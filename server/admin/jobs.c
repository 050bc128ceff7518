/* The lists of jobs and of workers. */
#include "server/admin/request.h"
#include "server/job/session.h"

struct job_view {
    char name[MAX_JOB_NAME_BYTES + 1];
    int64_t launch;      /* 0 if only readers have come */
    uint64_t world_size; /* of all the launches that are shown */
    uint64_t workers, readers, datasets, datasets_open, stored_bytes;
    struct traffic_reading traffic;
};

/* Returns the launch (one start of a job's processes) that the API reports for a job: the active
 * one with the most ranks, so that a notebook does not hide a run, and the newest in a tie. With
 * none active it returns the newest launch, or NULL if there is none. */
static const struct launch *choose_launch_to_show(const struct launches *launches)
{
    const struct launch *chosen = launches->lists[LAUNCHES_ACTIVE];
    for (const struct launch *at = chosen; at; at = launch_next(at, LAUNCHES_ACTIVE))
        if (at->world_size > chosen->world_size ||
            (at->world_size == chosen->world_size && at->number > chosen->number))
            chosen = at;
    return chosen ? chosen : launches->newest;
}

/* Copies what the API shows of a job, for use after its lock is released. */
static struct job_view copy_job(const struct job *job, int64_t now)
{
    struct job_view view = {.datasets = job->dataset_count,
                            .traffic = traffic_meter_read(&job->traffic, now)};
    memcpy(view.name, job->context.name, sizeof view.name);
    const struct launch *launch = choose_launch_to_show(&job->launches);
    if (launch) {
        view.launch = launch->number;
        view.world_size = launch->world_size;
    }
    for (const struct launch *other = job->launches.lists[LAUNCHES_ACTIVE]; other;
         other = launch_next(other, LAUNCHES_ACTIVE))
        if (other != launch)
            view.world_size += other->world_size;
    for (const struct session *session = job_newest_session(job); session;
         session = session_next(session))
        if (session->waker)
            ++*(session->launch ? &view.workers : &view.readers);
    for (struct dataset_entry *entry = job->datasets; entry; entry = entry_next(entry, LIST_ALL)) {
        view.datasets_open += !dataset_is_closed(&entry->dataset);
        view.stored_bytes += dataset_read_totals(&entry->dataset).bytes;
    }
    return view;
}

/* Writes the rows and bytes per second as JSON members. */
static void emit_rates(struct emitter *out, const struct traffic_reading *traffic)
{
    emit_rate(out, "rows_per_second", traffic->rows_per_second);
    emit_rate(out, "bytes_per_second", traffic->bytes_per_second);
}

/* Writes a job's counts and rates as a JSON object. */
static void emit_job(struct admin_request *request, const struct job_view *job)
{
    struct emitter *out = &request->out;
    emit_object(out, NULL);
    emit_text(out, "job", job->name);
    emit_integer(out, "launch", job->launch);
    emit_unsigned(out, "world_size", job->world_size);
    emit_unsigned(out, "workers", job->workers);
    emit_unsigned(out, "readers", job->readers);
    emit_unsigned(out, "datasets", job->datasets);
    emit_unsigned(out, "datasets_open", job->datasets_open);
    emit_unsigned(out, "rows_received", job->traffic.total.rows);
    emit_unsigned(out, "received_bytes", job->traffic.total.bytes);
    emit_unsigned(out, "stored_bytes", job->stored_bytes);
    emit_rates(out, &job->traffic);
    emit_object_end(out);
}

int route_jobs(struct admin_request *request, struct muster_error *error)
{
    struct job_view *views = admin_request_alloc_page(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    for (struct job *job = NULL;
         (job = admin_lock_next_job(request->admin, request->query.job, job));)
        if (admin_request_count_match(request))
            views[count++] = copy_job(job, request->now);

    emit_list(&request->out, "jobs");
    for (size_t i = 0; i < count; i++)
        emit_job(request, &views[i]);
    admin_request_end_page(request, count);
    return 0;
}

struct worker_view {
    char job[MAX_JOB_NAME_BYTES + 1];
    int64_t launch;
    struct worker_status worker;
    struct traffic_reading traffic;
    int64_t contact_at;
};

/* Copies what the API shows of a worker, for use after its job's lock is released. */
static struct worker_view copy_worker(const struct launch *launch, const struct worker_info *worker,
                                      int64_t now)
{
    struct worker_view view = {.launch = launch->number,
                               .worker = worker->status,
                               .traffic = traffic_meter_read(&worker->traffic, now),
                               .contact_at = worker->contact_at};
    memcpy(view.job, launch->launches->job->name, sizeof view.job);
    return view;
}

/* Copies to `out` the status of the workers of one launch (one start of a job's processes) that
 * fall on the requested page, and returns how many it copied. For each rank it lists the newest
 * worker, even one that has left, and then any others that still have a session. Every one, on the
 * page or not, is counted in the request's total. */
static size_t copy_workers_of_launch(struct admin_request *request, const struct launch *launch,
                                     struct worker_view *out)
{
    size_t count = 0;
    for (uint32_t rank = 0; rank < launch->world_size; rank++) {
        const struct rank_slot *slot = &launch->slots[rank];
        if (slot->worker && admin_request_count_match(request))
            out[count++] = copy_worker(launch, slot->worker, request->now);
        for (const struct session *at = slot->sessions; at; at = at->next_of_rank)
            if (at->worker != slot->worker && admin_request_count_match(request))
                out[count++] = copy_worker(launch, at->worker, request->now);
    }
    return count;
}

/* Copies to `out` the status of the job's workers that fall on the requested page, and returns how
 * many it copied. The workers of the job's largest active launch (one start of its processes) come
 * first, then those of its other active launches. */
static size_t copy_workers(struct admin_request *request, const struct job *job,
                           struct worker_view *out)
{
    const struct launch *first = choose_launch_to_show(&job->launches);
    size_t count = first ? copy_workers_of_launch(request, first, out) : 0;
    for (const struct launch *launch = job->launches.lists[LAUNCHES_ACTIVE]; launch;
         launch = launch_next(launch, LAUNCHES_ACTIVE))
        if (launch != first)
            count += copy_workers_of_launch(request, launch, out + count);
    return count;
}

/* Writes the RDMA port at one end of a worker's link as two JSON members, which are null if there
 * is none. */
static void emit_port(struct emitter *out, const char *nic_key, const char *number_key,
                      const struct port_name *port)
{
    emit_text(out, nic_key, null_if_empty(port->nic));
    if (port->nic[0])
        emit_integer(out, number_key, port->number);
    else
        emit_null(out, number_key);
}

/* Writes a worker's status and traffic as a JSON object. */
static void emit_worker(struct admin_request *request, const struct worker_view *view)
{
    static const char *const states[] = {[WORKER_DISCONNECTED] = "disconnected",
                                         [WORKER_CONNECTED] = "connected",
                                         [WORKER_LEFT] = "left",
                                         [WORKER_LOST] = "lost"};
    const struct worker_status *worker = &view->worker;
    struct emitter *out = &request->out;
    emit_object(out, NULL);
    emit_text(out, "job", view->job);
    emit_integer(out, "launch", view->launch);
    emit_integer(out, "rank", worker->rank);
    emit_text(out, "host", worker->host);
    emit_integer(out, "pid", worker->pid);
    emit_text(out, "state", states[worker->presence]);
    emit_text(out, "transport", null_if_empty(worker->transport));
    emit_text(out, "transport_notes", worker->transport_notes);
    emit_port(out, "nic", "port", &worker->port);
    emit_text(out, "gid", null_if_empty(worker->gid));
    emit_port(out, "aggregator_nic", "aggregator_port", &worker->aggregator_port);
    emit_text(out, "gpu_path", null_if_empty(worker->gpu_path));
    emit_text(out, "gpu_notes", worker->gpu_notes);
    emit_unsigned(out, "pushes", view->traffic.total.pushes);
    emit_unsigned(out, "rows", view->traffic.total.rows);
    emit_unsigned(out, "bytes", view->traffic.total.bytes);
    emit_rates(out, &view->traffic);
    emit_unsigned(out, "unacknowledged_bytes", worker->unacknowledged_bytes);
    emit_unsigned(out, "stalls", worker->stalls);
    emit_double(out, "stalled_seconds", (double)worker->stalled_ms / 1000);
    emit_unsigned(out, "reconnects", worker->reconnects);
    emit_unsigned(out, "failovers", worker->failovers);
    admin_request_emit_age(request, "last_contact_seconds", view->contact_at);
    emit_object_end(out);
}

int route_workers(struct admin_request *request, struct muster_error *error)
{
    struct worker_view *views = admin_request_alloc_page(request, sizeof *views);
    if (!views)
        return FAIL_MEMORY(error);
    size_t count = 0;
    for (struct job *job = NULL;
         (job = admin_lock_next_job(request->admin, request->query.job, job));)
        count += copy_workers(request, job, views + count);

    emit_list(&request->out, "workers");
    for (size_t i = 0; i < count; i++)
        emit_worker(request, &views[i]);
    admin_request_end_page(request, count);
    return 0;
}
