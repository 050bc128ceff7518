#include "server/admin/visit.h"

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

struct job *visit_next_job(const struct visit *visit, const struct job *job)
{
    const char *wanted = visit->query.job;
    struct job *next = job ? job->next : visit->admin->aggregator->jobs;
    while (next && *wanted && strcmp(next->name, wanted) != 0)
        next = next->next;
    return next;
}

int visit_check_named(const struct visit *visit, struct muster_error *error)
{
    if (!visit->query.job[0])
        return FAIL(error, MUSTER_E_INVALID, "with the admin token, name the job as well");
    if (!visit->query.name[0])
        return FAIL(error, MUSTER_E_INVALID, "name a dataset, as in name=val");
    return 0;
}

int visit_lock_dataset(const struct visit *visit, struct dataset **out, struct muster_error *error)
{
    const struct query *query = &visit->query;
    TRY(visit_check_named(visit, error));
    admin_lock(visit->admin);
    const struct job *job = visit_next_job(visit, NULL);
    struct attach_request wanted = {0, query->name, query->step, query->generation};
    for (*out = job ? job->datasets : NULL; *out; *out = (*out)->next)
        if (dataset_matches(*out, &wanted))
            return 0;
    admin_unlock(visit->admin);
    return FAIL(error, MUSTER_E_NOT_FOUND, "job \"%s\" has no dataset \"%s\"%s", query->job,
                query->name,
                query->step >= 0 || query->generation ? " of that step and generation" : "");
}

void *visit_page_room(struct visit *visit, size_t item_size)
{
    return visit->page_room = malloc((size_t)visit->query.limit * item_size);
}

bool visit_admits(struct visit *visit)
{
    int64_t place = visit->matches++ - visit->query.offset;
    return place >= 0 && place < visit->query.limit;
}

void visit_end_page(struct visit *visit, size_t count)
{
    int64_t next = visit->query.offset + (int64_t)count;
    emit_list_end(&visit->out);
    emit_integer(&visit->out, "total", visit->matches);
    if (next < visit->matches)
        emit_integer(&visit->out, "next", next);
    else
        emit_null(&visit->out, "next");
}

void visit_emit_time(struct visit *visit, const char *key, int64_t time)
{
    emit_double(&visit->out, key, seconds_of(time + visit->admin->aggregator->epoch_ms));
}

void visit_emit_age(struct visit *visit, const char *key, int64_t time)
{
    emit_double(&visit->out, key, seconds_of(MAX(visit->now - time, 0)));
}

void emit_rate(struct emitter *out, const char *key, double rate)
{
    emit_double(out, key, round(rate * 10) / 10);
}
