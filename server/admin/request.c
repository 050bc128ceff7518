#include "server/admin/request.h"

#include <math.h>
#include <stdlib.h>

#include "server/job/job_lock.h"
#include "server/job/registry.h"

/* Unlocks the job, and adds the time that it was locked to `admin->held_ns`. */
static void unlock_job(struct admin *admin, struct job *job)
{
    admin->held_ns += clock_ns();
    job_unlock(job);
}

void admin_release_job(struct admin *admin, struct job *job)
{
    unlock_job(admin, job);
    job_unreference(job);
}

struct job *admin_lock_next_job(struct admin *admin, const char *name, struct job *job)
{
    struct registry *registry = &admin->aggregator->registry;
    if (job && *name) {
        admin_release_job(admin, job);
        return NULL;
    }
    if (job)
        unlock_job(admin, job);
    job = *name ? registry_find_job(registry, name) : registry_next_job(registry, job);
    if (job) {
        job_lock(job);
        admin->held_ns -= clock_ns();
    }
    return job;
}

int admin_request_check_named(const struct admin_request *request, struct muster_error *error)
{
    if (!request->query.job[0])
        return FAIL(error, MUSTER_E_INVALID, "with the admin token, name the job as well");
    if (!request->query.name[0])
        return FAIL(error, MUSTER_E_INVALID, "name a dataset, as in name=val");
    return 0;
}

int admin_request_lock_dataset(const struct admin_request *request, struct dataset_entry **out,
                               struct muster_error *error)
{
    const struct query *query = &request->query;
    TRY(admin_request_check_named(request, error));
    struct job *job = admin_lock_next_job(request->admin, query->job, NULL);
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    *out = job ? job_look_up_dataset(job, &wanted) : NULL;
    if (*out)
        return 0;
    if (job)
        admin_release_job(request->admin, job);
    return FAIL(error, MUSTER_E_NOT_FOUND, "job \"%s\" has no dataset \"%s\"%s", query->job,
                query->name,
                query->step >= 0 || query->generation ? " of that step and generation" : "");
}

void *admin_request_alloc_page(struct admin_request *request, size_t item_size)
{
    return request->page_items = malloc((size_t)request->query.limit * item_size);
}

bool admin_request_count_match(struct admin_request *request)
{
    int64_t place = request->matches++ - request->query.offset;
    return place >= 0 && place < request->query.limit;
}

void admin_request_end_page(struct admin_request *request, size_t count)
{
    int64_t next = request->query.offset + (int64_t)count;
    emit_list_end(&request->out);
    emit_integer(&request->out, "total", request->matches);
    if (next < request->matches)
        emit_integer(&request->out, "next", next);
    else
        emit_null(&request->out, "next");
}

void admin_request_emit_time(struct admin_request *request, const char *key, int64_t time)
{
    emit_double(&request->out, key, seconds_of(time + request->admin->aggregator->epoch_ms));
}

void admin_request_emit_age(struct admin_request *request, const char *key, int64_t time)
{
    emit_double(&request->out, key, seconds_of(MAX(request->now - time, 0)));
}

void emit_rate(struct emitter *out, const char *key, double rate)
{
    emit_double(out, key, round(rate * 10) / 10);
}
