/* One start of a job's ranks. Launchers do not say when a job restarts, so it is inferred.
 * Everything here needs the aggregator's lock. */
#ifndef SERVER_LAUNCH_LAUNCH_H
#define SERVER_LAUNCH_LAUNCH_H

#include "server/job/aggregator.h"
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
    struct job *job;
    struct journal_file log; /* while it is the current one */
    int64_t number;          /* from 1 */
    char name[MAX_NAME_BYTES + 1];
    bool superseded;
    int64_t first_loss_at;
    int64_t
        ended_at; /* once superseded: a process older than this is its own, not the next one's */
    uint32_t world_size;
    struct rank_slot slots[];
};

/* Seats a new session's process in the job's current launch, or begins a new launch with it. */
int launch_admit(struct job *job, const struct hello *hello, int64_t now, struct launch **out,
                 struct muster_error *error);

/* Finds a launch by its number, or adds it in its place. Returns NULL if there is no memory. */
struct launch *launch_find_or_add(struct job *job, int64_t number, const char *name,
                                  uint32_t world_size);

void launches_free(struct launch *newest);

#endif
