#include "server/launch/launch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/base/log.h"
#include "server/journal/optional_record.h"

struct launch_record launch_to_record(const struct launch *launch)
{
    return (struct launch_record){launch->job->name, launch->number, launch->name,
                                  launch->world_size};
}

/* Starts a new launch's file in the journal, with a record that names the launch. */
static void create_launch_file(struct launch *launch)
{
    launch->log = journal_new_file(launch->job->journal, FILE_LAUNCH);
    struct launch_record record = launch_to_record(launch);
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    launch_record_codec(&codec, &record);
    optional_record_append_buffer(&launch->log, RECORD_LAUNCH, &body);
}

/* Writes to the launch's journal file which process has the rank, and whether it was lost. */
static void journal_rank_slot(struct launch *launch, uint32_t rank)
{
    const struct rank_slot *slot = &launch->slots[rank];
    int64_t first_loss_at = launch->first_loss_at;
    if (first_loss_at != NEVER)
        first_loss_at += launch->job->epoch_ms;
    struct rank_slot_record record = {slot->process, first_loss_at, rank, slot->lost};
    optional_record_append(&launch->log, RECORD_RANK_SLOT, &record, sizeof record);
}

/* Whether the process that is logging in is part of this launch, which may be NULL. A process that
 * started after the launch first lost a rank is taken to be part of a rerun. */
static bool belongs_to_launch(const struct launch *launch, const struct hello *hello,
                              int64_t first_loss_at, int64_t now)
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
    return now <= first_loss_at;
}

/* The earliest time by which `launch` is known to have ended, now that `rank` is beginning the
 * next: its first loss, or when that rank left it. INT64_MIN if neither has happened. */
static int64_t known_end_of_launch(const struct launch *launch, uint32_t rank,
                                   int64_t first_loss_at)
{
    int64_t end = first_loss_at;
    const struct rank_slot *slot = rank < launch->world_size ? &launch->slots[rank] : NULL;
    if (slot && slot->taken && !slot->sessions)
        end = MIN(end, slot->left_at);
    return end == NEVER ? INT64_MIN : end;
}

/* Whether the process that is logging in is a rank of the launch before `current`, so slow to
 * connect that the next has begun. */
static bool is_from_previous_launch(const struct launch *current, const struct hello *hello,
                                    int64_t now)
{
    const struct launch *last = current ? current->previous : NULL;
    return last && !last->name[0] && !hello->launch[0] && last->world_size == hello->world_size &&
           !last->slots[hello->rank].taken && current->world_size == hello->world_size &&
           !current->slots[hello->rank].taken && now < last->ended_at;
}

struct launch *launch_find_or_add(struct launches *launches, int64_t number, const char *name,
                                  uint32_t world_size)
{
    struct launch **at = &launches->current;
    while (*at && (*at)->number > number)
        at = &(*at)->previous;
    if (*at && (*at)->number == number)
        return *at;
    struct launch *launch = calloc(1, sizeof *launch + world_size * sizeof(struct rank_slot));
    if (!launch)
        return NULL;
    launch->previous = *at;
    launch->job = launches->job;
    launch->number = number;
    launch->superseded = at != &launches->current;
    launch->first_loss_at = NEVER;
    launch->ended_at = INT64_MIN;
    launch->world_size = world_size;
    snprintf(launch->name, sizeof launch->name, "%s", name);
    if (launch->previous)
        launch->previous->superseded = true;
    return *at = launch;
}

/* Drops the launch's reference to what is known of each rank's worker. */
static void drop_worker_infos(struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        worker_info_assign(&launch->slots[rank].worker, NULL);
}

/* Makes, journals and logs a new launch as the job's current one, for the process that is logging
 * in, and removes the previous launch's file. Fails if the name is that of an earlier launch. */
static int begin_launch(struct launches *launches, const struct hello *hello, int64_t first_loss_at,
                        struct muster_error *error)
{
    struct launch *previous = launches->current;
    for (const struct launch *old = previous; old && hello->launch[0]; old = old->previous)
        if (strcmp(old->name, hello->launch) == 0)
            return FAIL(error, MUSTER_E_SUPERSEDED,
                        "launch \"%s\" of job \"%s\" has been replaced by a newer one; choose a "
                        "new MUSTER_LAUNCH, and give runs that overlap a job each",
                        hello->launch, launches->job->name);
    struct launch *launch = launch_find_or_add(launches, previous ? previous->number + 1 : 1,
                                               hello->launch, hello->world_size);
    if (!launch)
        return FAIL_MEMORY(error);
    create_launch_file(launch);
    log_about(LOG_INFO, (struct log_topic){"launch_began", launches->job->name},
              "launch %" PRId64 " began, with a world size of %u", launch->number,
              launch->world_size);
    if (!previous)
        return 0;
    previous->ended_at = known_end_of_launch(previous, hello->rank, first_loss_at);
    journal_discard(&previous->log, REMOVE_IN_BACKGROUND);
    drop_worker_infos(previous);
    return 0;
}

int launch_admit(struct launches *launches, const struct hello *hello, int64_t first_disconnect_at,
                 int64_t now, struct displaced *displaced, struct muster_error *error)
{
    struct launch *launch = launches->current;
    *displaced = (struct displaced){0};
    if (is_from_previous_launch(launch, hello, now))
        return FAIL(error, MUSTER_E_SUPERSEDED,
                    "this process is older than the current launch of job \"%s\", so its rows "
                    "would be from another run; give runs that overlap a job each",
                    launches->job->name);
    /* A disconnected rank counts as lost here, since a restart comes sooner than a lease ends. */
    int64_t first_loss_at = launch ? MIN(launch->first_loss_at, first_disconnect_at) : NEVER;
    if (!belongs_to_launch(launch, hello, first_loss_at, now)) {
        TRY(begin_launch(launches, hello, first_loss_at, error));
        displaced->launch = launch;
        launch = launches->current;
    }
    if (launch->world_size != hello->world_size)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "launch \"%s\" has a world size of %u, not %u; choose a new MUSTER_LAUNCH",
                    launch->name, launch->world_size, hello->world_size);

    struct rank_slot *slot = &launch->slots[hello->rank];
    displaced->process = slot->taken && !nonce_equal(&slot->process, &hello->process);
    *slot = (struct rank_slot){.taken = true,
                               .process = hello->process,
                               .sessions = displaced->process ? 1 : slot->sessions + 1,
                               .worker = slot->worker};
    journal_rank_slot(launch, hello->rank);
    return 0;
}

void launch_leave(struct launch *launch, uint32_t rank, int64_t lost_at, int64_t now)
{
    struct rank_slot *slot = &launch->slots[rank];
    slot->sessions--;
    slot->left_at = now;
    if (lost_at == NEVER)
        return;
    slot->lost = true;
    launch->first_loss_at = MIN(launch->first_loss_at, MIN(lost_at, now));
    journal_rank_slot(launch, rank);
}

void launches_free(struct launches *launches)
{
    while (launches->current) {
        struct launch *launch = launches->current;
        launches->current = launch->previous;
        drop_worker_infos(launch);
        free(launch);
    }
}
