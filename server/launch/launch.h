/* One start of a job's ranks, and what has become of each rank. A job's launches coexist.
 * Everything here needs the job's lock. */
#ifndef SERVER_LAUNCH_LAUNCH_H
#define SERVER_LAUNCH_LAUNCH_H

#include "server/base/hash.h"
#include "server/base/hash_table.h"
#include "server/base/job_context.h"
#include "server/journal/format.h"
#include "server/journal/journal.h"
#include "server/launch/worker_info.h"

/* How a rank's last session ended. These numbers are in the journal. */
enum departure {
    DEPARTURE_CLEAN,  /* it said goodbye with nothing unfinished, or has not ended */
    DEPARTURE_LOST,   /* its connection broke, or it left work unfinished */
    DEPARTURE_SILENT, /* it fell silent while connected, so its process may only be paused */
};

/* How a script's process relates to its rank's last one. These numbers are in the journal. */
enum turn {
    TURN_UNKNOWN,
    TURN_RETRY,         /* it has the same command line, and the last one did not succeed */
    TURN_OTHER_COMMAND, /* it has another command line */
    TURNS
};

/* One rank of a launch. */
struct rank_slot {
    bool taken;         /* some process has logged in as this rank */
    bool has_opened;    /* or was refused a dataset of all the ranks; not kept in a named launch */
    bool has_succeeded; /* its last process has reported an exit status of 0 */
    uint64_t command;   /* of that process, as in struct hello, if a script started it */
    enum turn turn;     /* of that process */
    enum departure departure;
    int64_t left_at;            /* when the last session ended */
    struct session *sessions;   /* a list, which server/job keeps */
    struct worker_info *worker; /* of its newest session, while the launch is active or newest */
};

/* The lists that a launch can be in. It is active while it has a session or an open dataset. */
enum launch_list {
    LAUNCHES_ACTIVE,
    LAUNCHES_UNIDENTIFIED, /* the active ones that have several ranks and no identity */
    LAUNCHES_UNUSED,       /* those with no session and no dataset */
    LAUNCH_LISTS
};

struct launch {
    /* These never change. */
    struct launches *launches;
    int64_t number; /* from 1 */
    enum launch_kind kind;
    char *identity;
    uint32_t world_size;
    struct program program; /* of the process that began it; it owns the words */

    struct hash_link in_table;
    struct {
        struct launch *prev, *next;
    } links[LAUNCH_LISTS];
    struct journal_file log;
    struct launch_key *keys; /* a list of those that lead to it */
    struct hash_table open_counts;

    uint32_t lost_ranks;
    bool has_overdue_rank; /* some dataset has failed for want of one */
    bool ranks_return;     /* a rank that had gone has logged in again, so others may too */
    bool may_be_two_runs;  /* it is unidentified, and two processes have claimed one rank */
    bool shares_identity;  /* with another launch, since a script has run some rank again */
    bool has_turn[TURNS];  /* some process has been of that kind */

    /* server/job keeps these, and calls launch_update_lists after a change. */
    size_t session_count, dataset_count;
    size_t connected_count;  /* of its sessions */
    int64_t disconnected_at; /* when one of them last lost its connection */
    struct dataset_entry *open_datasets, *datasets_lacking_ranks;

    struct rank_slot slots[];
};

/* A job's launches. */
struct launches {
    const struct job_context *job;
    struct hash_table by_number;
    struct launch *newest; /* or NULL. It is kept even if unused, so that no number comes twice. */
    struct launch *lists[LAUNCH_LISTS];
    struct hash_table keys;
    uint64_t key_count; /* that have ever been added */
};

/* Finds the launch with the record's number, or adds one that has no file and no ranks. Returns
 * NULL if there is no memory. */
struct launch *launch_find_or_add(struct launches *launches, const struct launch_record *record);

/* Adds, journals and logs a new launch for the process that is logging in. Returns NULL if there is
 * no memory. */
struct launch *launch_begin(struct launches *launches, const struct hello *hello);

/* Gives the launch a copy of the `size` bytes of a program's words. Nothing is journalled. Returns
 * false if there is no memory. */
bool launch_set_program(struct launch *launch, const void *words, size_t size);

/* Returns the fields that identify a launch in the journal's records: its job, number, id, world
 * size and kind. */
struct launch_record launch_to_record(const struct launch *launch);

/* Notes that some process has had this rank of the launch, and how and when it last left, and
 * updates the launch's count of lost ranks. Nothing is journalled. */
void launch_set_slot(struct launch *launch, uint32_t rank, enum departure departure,
                     int64_t left_at);

/* Notes and journals that `process` is logging in to the launch as that rank, which then no longer
 * counts as lost. If the rank had left before, also notes that this launch's ranks can come back.
 * Call it before the session is added to the launch. Fails only for lack of memory. */
int launch_arrive(struct launch *launch, uint32_t rank, const struct nonce *process,
                  struct muster_error *error);

/* Notes that the last session of a rank of the launch, which belonged to `process`, ended at `now`
 * in the way that `departure` says. Unless that was a clean goodbye, it is journalled. */
void launch_depart(struct launch *launch, uint32_t rank, const struct nonce *process,
                   enum departure departure, int64_t now);

/* Stores in the launch which command line a rank's newest process runs, and whether that is a retry
 * or a different command than the rank's previous one, as `record` says. Nothing is journalled. */
void launch_set_command(struct launch *launch, const struct rank_command_record *record);

/* Stores in the launch, and journals, which command line a rank's newest process runs, and whether
 * that is a retry or a different command than the rank's previous one. */
void launch_note_command(struct launch *launch, const struct rank_command_record *record);

/* Notes and journals that the rank's latest process has exited with status 0. The rank's next login
 * or loss clears that. */
void launch_note_success(struct launch *launch, uint32_t rank);

/* Notes and journals that the rank was refused a dataset of all the ranks. Its process has then had
 * its run, as if the open had succeeded, and a script's retry of it belongs to another launch. */
void launch_note_refusal(struct launch *launch, uint32_t rank);

/* Notes and journals that the launch may mix the processes of two separate runs, because two
 * processes have claimed one of its ranks. */
void launch_mark_as_two_runs(struct launch *launch);

/* Updates whether the launch is in its job's lists of active launches, of active ones with no id,
 * and of unused ones, after its sessions or datasets have changed. If it becomes inactive and is
 * not the newest, also drops its records of its workers' status. */
void launch_update_lists(struct launch *launch);

static inline bool launch_is_active(const struct launch *launch)
{
    return launch->session_count || launch->open_datasets;
}

/* The launch after this one in that list, or NULL. */
static inline struct launch *launch_next(const struct launch *launch, enum launch_list list)
{
    return launch->links[list].next;
}

/* Frees the launches that have no session and no dataset, but for the newest, and removes their
 * files. */
void launches_remove_unused(struct launches *launches);

/* Frees all of a job's launches. Their files stay. */
void launches_free(struct launches *launches);

#endif
