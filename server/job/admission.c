#include "server/job/admission.h"

#include <inttypes.h>

#include "common/base/launcher.h"
#include "server/job/dataset_events.h"
#include "server/launch/keys.h"

/* A worker that is alive is back this soon after its connection breaks. */
enum { RECONNECT_MS = 2000 };

#define NAME_THE_LAUNCH                                                                            \
    "set MUSTER_LAUNCH to a name that is the same on all ranks and new for each run, or start "    \
    "the ranks with `muster run`"

/* Whether the process of the session `other` is a parent or further ancestor of the process that is
 * logging in with `hello`, whose new session is `session`. */
static bool is_ancestor(const struct session *other, const struct session *session,
                        const struct hello *hello)
{
    for (size_t i = 1; i < COUNT_OF(hello->ancestry) && hello->ancestry[i]; i++)
        if (hello->ancestry[i] == other->birth)
            return strcmp(other->worker->status.host, session->worker->status.host) == 0;
    return false;
}

/* Returns the launch's session that has the same rank as `session`, and whose process is a parent
 * or further ancestor of the process that sent the login `hello`. NULL if there is none. */
static const struct session *find_ancestor(const struct launch *launch,
                                           const struct session *session, const struct hello *hello)
{
    const struct session *other = launch->slots[session->rank].sessions;
    while (other && !is_ancestor(other, session, hello))
        other = other->next_of_rank;
    return other;
}

/* The launch's session that has this rank and a connection, or NULL. */
static const struct session *find_connected_session(const struct launch *launch, uint32_t rank)
{
    const struct session *session = launch->slots[rank].sessions;
    while (session && !session->waker)
        session = session->next_of_rank;
    return session;
}

/* Returns one of the launch's open datasets that is for more than one rank, or NULL. With
 * `lacking_ranks`, it returns only one that some of its ranks have yet to open. */
static const struct dataset *find_shared_dataset(const struct launch *launch, bool lacking_ranks)
{
    for (const struct dataset_entry *entry = launch->open_datasets; entry;
         entry = entry_next(entry, LIST_OPEN)) {
        const struct dataset *dataset = &entry->dataset;
        if (dataset->spec->ranks > 1 && (!lacking_ranks || dataset_lacks_ranks(dataset)))
            return dataset;
    }
    return NULL;
}

/* Fails a login that claims the rank which the connected session `holder` has. Processes of two
 * runs may have been grouped into the holder's launch, so that launch's open datasets of several
 * ranks fail too, and it can open no more of them. */
static int refuse_second_claim(const struct session *holder, int64_t now,
                               struct muster_error *error)
{
    struct launch *launch = holder->launch;
    launch_mark_as_two_runs(launch);
    for (struct dataset_entry *entry = launch->open_datasets, *next; entry; entry = next) {
        next = entry_next(entry, LIST_OPEN);
        if (entry->dataset.spec->ranks == 1)
            continue;
        entry_lose_open_participants(entry, MUSTER_E_INVALID, LOSS_BY_TWO_RUNS);
        entry_check_join_deadlines(entry, now);
    }
    return FAIL(error, MUSTER_E_INVALID,
                "pid %u on %s is already rank %u of %u in this job, and nothing tells the ranks of "
                "its run from those of this one; " NAME_THE_LAUNCH,
                holder->worker->status.pid, holder->worker->status.host, holder->rank,
                launch->world_size);
}

/* Whether some rank of the launch has lost its connection: it has a session of its own process, or
 * of a child with a dataset open, and none of its sessions is connected. */
static bool has_disconnected_rank(const struct launch *launch)
{
    if (launch->connected_count == launch->session_count)
        return false;
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        if (rank_has_essential_session(&launch->slots[rank]) &&
            !find_connected_session(launch, rank))
            return true;
    return false;
}

/* Whether the launch has a connected worker and nothing has gone wrong in it: no rank is
 * disconnected, has failed or has missed its deadline to open a dataset, and no rank has been
 * claimed by two processes. */
static bool is_healthy(const struct launch *launch)
{
    return launch->connected_count && !has_disconnected_rank(launch) && !launch->lost_ranks &&
           !launch->has_overdue_rank && !launch->may_be_two_runs;
}

/* Whether a rank of the launch has lost its connection so lately that it may yet be back. */
static bool may_be_reconnecting(const struct launch *launch, int64_t now)
{
    int64_t reconnect_ms = MIN(RECONNECT_MS, launch->launches->job->lease_ms / 3);
    return now < launch->disconnected_at + reconnect_ms && has_disconnected_rank(launch);
}

/* For a launch that still lacks `rank`, and has gone wrong or has no connected worker: fails if a
 * new process of that rank could be either a latecomer to it or part of a new run. Returns
 * ADMISSION_POSTPONED, to have the login repeated, while the launch's workers may be
 * reconnecting. */
static int check_not_awaited(const struct launch *launch, uint32_t rank, int64_t now,
                             struct muster_error *error)
{
    if (may_be_reconnecting(launch, now))
        return ADMISSION_POSTPONED;
    if (!launch->connected_count && !find_shared_dataset(launch, true))
        return 0;
    return FAIL(error, MUSTER_E_INVALID,
                "launch %" PRId64 " of this job still lacks rank %u of %u, but %s, so this process "
                "could be late for that run or part of a new one; " NAME_THE_LAUNCH,
                launch->number, rank, launch->world_size,
                launch->connected_count ? "has already gone wrong"
                                        : "none of its other ranks is connected");
}

/* Among the launches that have no id, returns the one in which an ancestor of the process that is
 * logging in has the same rank, or NULL. */
static struct launch *find_launch_of_ancestor(const struct session *session,
                                              const struct hello *hello)
{
    for (struct launch *launch = session->job->launches.lists[LAUNCHES_UNIDENTIFIED]; launch;
         launch = launch_next(launch, LAUNCHES_UNIDENTIFIED))
        if (launch->world_size == hello->world_size && find_ancestor(launch, session, hello))
            return launch;
    return NULL;
}

/* For a login that gives no launch id: fails if a connected process of another such launch has the
 * same rank and world size, while that launch has a dataset of several ranks open. Two runs may
 * then have been mixed up, so that launch's datasets of several ranks fail too. */
static int check_rank_is_free(const struct launches *launches, const struct hello *hello,
                              int64_t now, struct muster_error *error)
{
    for (const struct launch *launch = launches->lists[LAUNCHES_UNIDENTIFIED]; launch;
         launch = launch_next(launch, LAUNCHES_UNIDENTIFIED)) {
        const struct session *holder = launch->world_size == hello->world_size
                                           ? find_connected_session(launch, hello->rank)
                                           : NULL;
        if (holder && find_shared_dataset(launch, false))
            return refuse_second_claim(holder, now, error);
    }
    return 0;
}

/* For a login that gives no launch id: sets `*out` to the one launch without an id that still lacks
 * the login's rank, or to NULL if the process begins a new launch. Fails if the process could
 * belong to more than one run. Returns ADMISSION_POSTPONED if the login should be repeated
 * shortly. */
static int find_waiting_launch(const struct launches *launches, const struct hello *hello,
                               int64_t now, struct launch **out, struct muster_error *error)
{
    TRY(check_rank_is_free(launches, hello, now, error));
    *out = NULL;
    for (struct launch *launch = launches->lists[LAUNCHES_UNIDENTIFIED]; launch;
         launch = launch_next(launch, LAUNCHES_UNIDENTIFIED)) {
        if (launch->world_size != hello->world_size || launch->slots[hello->rank].taken)
            continue;
        if (!is_healthy(launch))
            TRY(check_not_awaited(launch, hello->rank, now, error));
        else if (*out)
            return FAIL(error, MUSTER_E_INVALID,
                        "launches %" PRId64 " and %" PRId64 " of this job both wait for rank %u of "
                        "%u, and nothing says which this process is part of; " NAME_THE_LAUNCH,
                        launch->number, (*out)->number, hello->rank, hello->world_size);
        else
            *out = launch;
    }
    return 0;
}

/* Whether the rank has already had its run in the launch: its own process is not connected now, and
 * it had one that asked to open a dataset of all the ranks, or that did not leave cleanly. */
static bool rank_has_run(const struct launch *launch, uint32_t rank)
{
    const struct rank_slot *slot = &launch->slots[rank];
    for (const struct session *session = slot->sessions; session; session = session->next_of_rank)
        if (session->waker && !session->is_child)
            return false;
    return slot->has_opened || rank_has_essential_session(slot) ||
           slot->departure != DEPARTURE_CLEAN;
}

/* Fails if it is unclear whether a new process of `rank` is a latecomer to the launch or part of a
 * retry of it: the rank never logged in, another rank has failed, and no rank is connected. Returns
 * ADMISSION_POSTPONED, to have the login repeated, while the others may be reconnecting. */
static int check_attempt_is_known(const struct launch *launch, uint32_t rank, int64_t now,
                                  struct muster_error *error)
{
    if (launch->slots[rank].taken || launch->connected_count)
        return 0;
    if (may_be_reconnecting(launch, now))
        return ADMISSION_POSTPONED;
    for (uint32_t other = 0; other < launch->world_size; other++)
        if (rank_has_essential_session(&launch->slots[other]) ||
            launch->slots[other].departure == DEPARTURE_LOST)
            return FAIL(error, MUSTER_E_INVALID,
                        "rank %u of launch %" PRId64 " failed before rank %u had connected, so "
                        "this process could be late for that attempt or part of a new one; if the "
                        "ranks are retried, give each attempt its own MUSTER_LAUNCH",
                        other, launch->number, rank);
    return 0;
}

/* Whether a new process that a script has started carries on in the same launch as its rank's
 * previous process, and does not begin a new attempt. The previous one must have exited with status
 * 0, and another rank must still be connected and expect more of this one: either a dataset of all
 * the ranks lacks this rank, or the script cannot run that other rank again, since a launcher
 * started it or it started this process. */
static bool continues_rank(const struct launch *launch, const struct session *session,
                           const struct hello *hello)
{
    if (!launch->slots[hello->rank].has_succeeded || !launch->connected_count)
        return false;
    for (const struct dataset_entry *entry = launch->datasets_lacking_ranks; entry;
         entry = entry_next(entry, LIST_LACKING_RANKS))
        if (entry->dataset.spec->ranks == launch->world_size &&
            !entry->dataset.members.participants[hello->rank])
            return true;
    for (uint32_t rank = 0; rank < launch->world_size; rank++) {
        const struct session *other = find_connected_session(launch, rank);
        if (other && (other->is_started_once || is_ancestor(other, session, hello)))
            return true;
    }
    return false;
}

/* Fails if a new process of `rank` would join a launch in which one rank is retrying a failed
 * command while another has gone on to a different command. The two would not be evaluating the
 * same thing. `turn` says which of those the new process is doing, if that is known. */
static int check_turns_agree(const struct launch *launch, uint32_t rank, enum turn turn,
                             struct muster_error *error)
{
    enum turn opposite = turn == TURN_RETRY ? TURN_OTHER_COMMAND : TURN_RETRY;
    if (turn == TURN_UNKNOWN || !launch->has_turn[opposite])
        return 0;
    for (uint32_t other = 0; other < launch->world_size; other++)
        if (other != rank && launch->slots[other].turn == opposite &&
            (rank_has_run(launch, other) || find_connected_session(launch, other)))
            return FAIL(error, MUSTER_E_INVALID,
                        "rank %u is repeating a command that failed, while rank %u has gone on to "
                        "another; to retry ranks one by one, give each evaluation its own "
                        "MUSTER_LAUNCH",
                        turn == TURN_RETRY ? rank : other, turn == TURN_RETRY ? other : rank);
    return 0;
}

/* Compares a new process's command line with that of its rank's previous process, which `slot`
 * records. Returns TURN_OTHER_COMMAND if they differ, TURN_RETRY if they are the same and the
 * previous one did not succeed, and else TURN_UNKNOWN. */
static enum turn classify_turn(const struct rank_slot *slot, const struct hello *hello)
{
    if (!slot->command || !hello->command)
        return TURN_UNKNOWN;
    if (slot->command != hello->command)
        return TURN_OTHER_COMMAND;
    return slot->has_succeeded ? TURN_UNKNOWN : TURN_RETRY;
}

/* Whether the launch is an identified one with that identity and world size. */
static bool has_identity(const struct launch *launch, const char *identity, uint32_t world_size)
{
    return launch->kind == LAUNCH_IDENTIFIED && launch->world_size == world_size &&
           strcmp(launch->identity, identity) == 0;
}

/* For ranks that a script may start many times under one launch id: sets `*out` to the launch that
 * a new process belongs to, or to NULL if it begins a new one. That is normally the oldest launch
 * with the login's id, and not of another program, in which its rank has yet to run, so the nth
 * processes of all ranks form one launch. But a child of a rank's process joins its parent's
 * launch, and a process that carries on from its rank's previous one joins that one's. For any
 * other that has a predecessor, `*turn` is set to whether it retries a failed command or runs a
 * different one. Fails if the choice is unclear, or returns ADMISSION_POSTPONED if the login should
 * be repeated shortly. */
static int find_attempt(const struct session *session, const struct hello *hello, int64_t now,
                        struct launch **out, enum turn *turn, struct muster_error *error)
{
    *out = NULL;
    struct launch *last_run = NULL;
    for (struct launch *launch = hash_table_oldest(&session->job->launches.by_number); launch;
         launch = hash_link_newer(&launch->in_table)) {
        if (!has_identity(launch, hello->launch, hello->world_size))
            continue;
        if (find_ancestor(launch, session, hello)) {
            *out = launch;
            return 0;
        }
        if (programs_differ(launch->program, hello->program))
            continue;
        bool has_run = rank_has_run(launch, hello->rank);
        if (has_run && (!last_run || launch->number > last_run->number))
            last_run = launch;
        if (!has_run && (!*out || launch->number < (*out)->number))
            *out = launch;
    }
    if (last_run && continues_rank(last_run, session, hello))
        *out = last_run;
    else if (last_run)
        *turn = classify_turn(&last_run->slots[hello->rank], hello);
    if (!*out)
        return 0;
    TRY(check_turns_agree(*out, hello->rank, *turn, error));
    return check_attempt_is_known(*out, hello->rank, now, error);
}

/* The oldest launch with the identity of `newest` that has never had the rank, or else `newest`. A
 * script may have run other ranks several times before this one's first process connects. */
static struct launch *find_first_lacking_rank(struct launch *newest, uint32_t rank)
{
    struct launch *first = newest;
    for (struct launch *launch =
             newest->shares_identity ? hash_table_oldest(&newest->launches->by_number) : NULL;
         launch; launch = hash_link_newer(&launch->in_table))
        if (launch->number < first->number &&
            has_identity(launch, newest->identity, newest->world_size) &&
            !launch->slots[rank].taken)
            first = launch;
    return first;
}

/* For a launch whose ranks are the processes of a worker pool: fails if none is connected, and
 * there is a dataset that one rank left unfinished and another never opened. A new process could
 * then be either continuing that dataset or repeating it. Returns ADMISSION_POSTPONED, to have the
 * login repeated, while the others may be reconnecting. */
static int check_pool_is_in_step(const struct launch *launch, int64_t now,
                                 struct muster_error *error)
{
    for (const struct dataset_entry *entry = launch->datasets_lacking_ranks;
         entry && !launch->connected_count; entry = entry_next(entry, LIST_LACKING_RANKS)) {
        const struct dataset *dataset = &entry->dataset;
        if (!dataset->members.open && !dataset->members.lost)
            continue;
        if (may_be_reconnecting(launch, now))
            return ADMISSION_POSTPONED;
        return FAIL(error, MUSTER_E_INVALID,
                    "a rank failed in %s before all had opened it, so this process could be going "
                    "on with that pass or repeating it; retry in a new muster.serve block, or give "
                    "each attempt its own MUSTER_LAUNCH",
                    dataset->spec->title);
    }
    return 0;
}

/* Sets `*out` to the job's launch whose user-given name (MUSTER_LAUNCH) the login carries, or to
 * NULL. Fails if that launch has another world size than the login. */
static int find_named_launch(const struct launches *launches, const struct hello *hello,
                             struct launch **out, struct muster_error *error)
{
    *out = launches_find_by_identity(launches, hello);
    if (*out && (*out)->world_size != hello->world_size)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "launch \"%s\" has a world size of %u, not %u; choose a new MUSTER_LAUNCH",
                    (*out)->identity, (*out)->world_size, hello->world_size);
    return 0;
}

/* Sets `*out` to the launch (one start of the job's processes) that a newly logged-in process
 * belongs to, or to NULL if it begins a new one. If a script started it after another process of
 * its rank, `*turn` may be set to whether it retries a failed command or runs a different one.
 * Fails if the launch is unclear, or has another world size. Returns ADMISSION_POSTPONED if the
 * login should be repeated shortly. */
static int find_launch(const struct session *session, const struct hello *hello, int64_t now,
                       struct launch **out, enum turn *turn, struct muster_error *error)
{
    const struct launches *launches = &session->job->launches;
    if (hello->launch_kind == LAUNCH_NAMED)
        return find_named_launch(launches, hello, out, error);
    *out = launches_find_by_process(launches, hello);
    if (*out)
        return 0;
    if (hello->launch_kind == LAUNCH_IDENTIFIED) {
        *out = launches_find_by_identity(launches, hello);
        if (!*out)
            return 0;
        if (hello->starter == STARTED_BY_SCRIPT)
            return find_attempt(session, hello, now, out, turn, error);
        *out = find_first_lacking_rank(*out, hello->rank);
        return hello->starter == STARTED_BY_POOL ? check_pool_is_in_step(*out, now, error) : 0;
    }
    if (hello->world_size == 1)
        return 0;
    *out = find_launch_of_ancestor(session, hello);
    return *out ? 0 : find_waiting_launch(launches, hello, now, out, error);
}

int session_admit(struct session *session, const struct hello *hello, int64_t now,
                  struct muster_error *error)
{
    struct launch *launch;
    enum turn turn = TURN_UNKNOWN;
    bool is_new_process = !launches_find_by_process(&session->job->launches, hello);
    TRY(find_launch(session, hello, now, &launch, &turn, error));
    if (!launch)
        launch = launch_begin(&session->job->launches, hello);
    if (!launch)
        return FAIL_MEMORY(error);
    const struct session *ancestor = find_ancestor(launch, session, hello);
    session->is_child = ancestor != NULL;
    if (ancestor)
        session->process = ancestor->process;
    TRY(launch_arrive(launch, session->rank, &session->process, error));
    if (is_new_process && !ancestor && hello->starter == STARTED_BY_SCRIPT &&
        launch->kind == LAUNCH_IDENTIFIED)
        launch_note_command(launch,
                            &(struct rank_command_record){hello->command, hello->rank, turn});
    session_join_launch(session, launch);
    worker_info_assign(&launch->slots[session->rank].worker, session->worker);
    /* Have the next tick look at the datasets that lack ranks, since this rank may now join
     * them. */
    for (struct dataset_entry *entry = launch->datasets_lacking_ranks; entry;
         entry = entry_next(entry, LIST_LACKING_RANKS))
        entry_set_listed(entry, LIST_WATCHED, true);
    return 0;
}
