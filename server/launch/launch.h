/* One start of a job's ranks, and which process has each rank. Launchers do not say when a job
 * restarts, so that is inferred. Everything here needs the job's lock. */
#ifndef SERVER_LAUNCH_LAUNCH_H
#define SERVER_LAUNCH_LAUNCH_H

#include "server/base/job_context.h"
#include "server/journal/format.h"
#include "server/journal/journal.h"
#include "server/launch/worker_info.h"

/* One rank of a launch. */
struct rank_slot {
    bool taken;
    bool lost; /* its process fell silent, or left work unfinished */
    struct nonce process;
    uint32_t sessions;
    int64_t left_at;            /* when the last session ended */
    struct worker_info *worker; /* of its newest session, while the launch is the current one */
};

struct launch {
    struct launch *previous;
    const struct job_context *job;
    struct journal_file log; /* while it is the current one */
    int64_t number;          /* from 1 */
    char name[MAX_NAME_BYTES + 1];
    bool superseded;
    int64_t first_loss_at; /* of any rank, or NEVER */
    /* Once it is superseded: a process older than this belongs to it, and not to the next launch.
     */
    int64_t ended_at;
    uint32_t world_size;
    struct rank_slot slots[];
};

/* A job's launches. */
struct launches {
    const struct job_context *job;
    struct launch *current; /* the newest, or NULL */
};

/* What launch_admit has displaced. The caller must stop those sessions from writing. */
struct displaced {
    struct launch *launch; /* the one that was current, if a new one has begun; else NULL */
    bool process;          /* another process had this rank in the current launch */
};

/* Gives a new session's process its rank in the current launch, first beginning a new launch if the
 * process cannot be part of that one. `first_disconnect_at` is the earliest time at which a session
 * of the current launch lost the connection that it still lacks, or NEVER. Says in `displaced` what
 * the process has replaced. Fails if it is of an earlier launch, or has another world size. */
int launch_admit(struct launches *launches, const struct hello *hello, int64_t first_disconnect_at,
                 int64_t now, struct displaced *displaced, struct muster_error *error);

/* Notes that a session of that rank ended at `now`. Unless `lost_at` is NEVER, it also marks and
 * journals the rank as lost. */
void launch_leave(struct launch *launch, uint32_t rank, int64_t lost_at, int64_t now);

/* Finds a launch by its number, or adds one in order of number. All but the newest are marked as
 * superseded. Returns NULL if there is no memory. */
struct launch *launch_find_or_add(struct launches *launches, int64_t number, const char *name,
                                  uint32_t world_size);

/* How the journal's records name a launch. */
struct launch_record launch_to_record(const struct launch *launch);

/* Frees all of a job's launches. Their files stay. */
void launches_free(struct launches *launches);

#endif
