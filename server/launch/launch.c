#include "server/launch/launch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/base/log.h"
#include "server/job/session.h"

/* A member whose connection is gone counts as lost here: a restart comes sooner than its lease. */
static int64_t first_loss(const struct job *job, const struct launch *launch)
{
    int64_t first = launch->first_loss_at;
    for (const struct session *session = job->sessions; session; session = session->next)
        if (session->launch == launch && !session->waker)
            first = MIN(first, session->detached_at);
    return first;
}

static bool belongs(const struct job *job, const struct launch *launch, const struct hello *hello,
                    int64_t now)
{
    if (!launch || strcmp(launch->name, hello->launch) != 0)
        return false;
    if (launch->name[0])
        return true;
    if (launch->world_size != hello->world_size)
        return false;
    const struct rank_slot *slot = &launch->slots[hello->rank];
    if (slot->taken)
        return nonce_equal(&slot->process, &hello->process);
    return now - hello->process_age_ms <= first_loss(job, launch);
}

/* When `launch` had ended, as far as is known, given that this process begins the next. */
static int64_t known_end(const struct job *job, const struct launch *launch,
                         const struct hello *hello)
{
    int64_t end = first_loss(job, launch);
    const struct rank_slot *slot =
        hello->rank < launch->world_size ? &launch->slots[hello->rank] : NULL;
    if (slot && slot->taken && !slot->sessions)
        end = MIN(end, slot->left_at);
    return end == NEVER ? INT64_MIN : end;
}

/* A rank of the last launch that is so slow to connect that the next has begun. */
static bool is_straggler(const struct launch *current, const struct hello *hello, int64_t now)
{
    const struct launch *last = current ? current->previous : NULL;
    return last && !last->name[0] && !hello->launch[0] && last->world_size == hello->world_size &&
           !last->slots[hello->rank].taken && current->world_size == hello->world_size &&
           !current->slots[hello->rank].taken && now - hello->process_age_ms < last->ended_at;
}

struct launch *launch_find_or_add(struct job *job, int64_t number, const char *name,
                                  uint32_t world_size)
{
    struct launch **at = &job->launches;
    while (*at && (*at)->number > number)
        at = &(*at)->previous;
    if (*at && (*at)->number == number)
        return *at;
    struct launch *launch = calloc(1, sizeof *launch + world_size * sizeof(struct rank_slot));
    if (!launch)
        return NULL;
    launch->previous = *at;
    launch->job = job;
    launch->number = number;
    launch->superseded = at != &job->launches;
    launch->first_loss_at = NEVER;
    launch->ended_at = INT64_MIN;
    launch->world_size = world_size;
    snprintf(launch->name, sizeof launch->name, "%s", name);
    if (launch->previous)
        launch->previous->superseded = true;
    return *at = launch;
}

static void forget_worker_infos(struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        worker_info_assign(&launch->slots[rank].worker, NULL);
}

static int begin_launch(struct job *job, const struct hello *hello, struct muster_error *error)
{
    for (const struct launch *old = job->launches; old && hello->launch[0]; old = old->previous)
        if (strcmp(old->name, hello->launch) == 0)
            return FAIL(error, MUSTER_E_SUPERSEDED,
                        "launch \"%s\" of job \"%s\" has been replaced by a newer one; choose a "
                        "new MUSTER_LAUNCH, and give runs that overlap a job each",
                        hello->launch, job->name);
    struct launch *previous = job->launches;
    struct launch *launch = launch_find_or_add(job, previous ? previous->number + 1 : 1,
                                               hello->launch, hello->world_size);
    if (!launch)
        return FAIL_MEMORY(error);
    record_launch(launch);
    log_about(LOG_INFO, (struct log_topic){"launch_began", job->name},
              "launch %" PRId64 " began, with a world size of %u", launch->number,
              launch->world_size);
    if (!previous)
        return 0;
    previous->ended_at = known_end(job, previous, hello);
    journal_discard(&previous->log);
    forget_worker_infos(previous);
    for (struct session *session = job->sessions; session; session = session->next)
        if (session->launch == previous)
            session_supersede(session, BY_LAUNCH);
    return 0;
}

int launch_admit(struct job *job, const struct hello *hello, int64_t now, struct launch **out,
                 struct muster_error *error)
{
    if (is_straggler(job->launches, hello, now))
        return FAIL(error, MUSTER_E_SUPERSEDED,
                    "this process is older than the current launch of job \"%s\", so its rows "
                    "would be from another run; give runs that overlap a job each",
                    job->name);
    if (!belongs(job, job->launches, hello, now))
        TRY(begin_launch(job, hello, error));
    struct launch *launch = job->launches;
    if (launch->world_size != hello->world_size)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "launch \"%s\" has a world size of %u, not %u; choose a new MUSTER_LAUNCH",
                    launch->name, launch->world_size, hello->world_size);

    struct rank_slot *slot = &launch->slots[hello->rank];
    if (slot->taken && !nonce_equal(&slot->process, &hello->process)) {
        for (struct session *session = job->sessions; session; session = session->next)
            if (session->launch == launch && session->rank == hello->rank)
                session_supersede(session, BY_PROCESS);
        slot->sessions = 0;
    }
    *slot = (struct rank_slot){.taken = true,
                               .process = hello->process,
                               .sessions = slot->sessions + 1,
                               .worker = slot->worker};
    record_rank_slot(launch, hello->rank);
    *out = launch;
    return 0;
}

void launches_free(struct launch *newest)
{
    while (newest) {
        struct launch *previous = newest->previous;
        forget_worker_infos(newest);
        free(newest);
        newest = previous;
    }
}
