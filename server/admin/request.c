#include "server/admin/request.h"

#include <math.h>
#include <stdlib.h>

void admin_lock(struct admin *admin)
{
    pthread_mutex_lock(&admin->aggregator->lock);
    admin->held_ns -= clock_ns();
}

void admin_unlock(struct admin *admin)
{
    admin->held_ns += clock_ns();
    pthread_mutex_unlock(&admin->aggregator->lock);
}

struct job *admin_request_next_job(const struct admin_request *request, const struct job *job)
{
    const char *wanted = request->query.job;
    struct job *next = job ? job->next : request->admin->aggregator->jobs;
    while (next && *wanted && strcmp(next->name, wanted) != 0)
        next = next->next;
    return next;
}

int admin_request_check_named(const struct admin_request *request, struct muster_error *error)
{
    if (!request->query.job[0])
        return FAIL(error, MUSTER_E_INVALID, "with the admin token, name the job as well");
    if (!request->query.name[0])
        return FAIL(error, MUSTER_E_INVALID, "name a dataset, as in name=val");
    return 0;
}

int admin_request_lock_dataset(const struct admin_request *request, struct dataset **out,
                               struct muster_error *error)
{
    const struct query *query = &request->query;
    TRY(admin_request_check_named(request, error));
    admin_lock(request->admin);
    const struct job *job = admin_request_next_job(request, NULL);
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    for (*out = job ? job->datasets : NULL; *out; *out = (*out)->next)
        if (dataset_matches(*out, &wanted))
            return 0;
    admin_unlock(request->admin);
    return FAIL(error, MUSTER_E_NOT_FOUND, "job \"%s\" has no dataset \"%s\"%s", query->job,
                query->name,
                query->step >= 0 || query->generation ? " of that step and generation" : "");
}

void *admin_request_page_room(struct admin_request *request, size_t item_size)
{
    return request->page_room = malloc((size_t)request->query.limit * item_size);
}

bool admin_request_admits(struct admin_request *request)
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
