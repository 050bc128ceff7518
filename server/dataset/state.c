#include "server/dataset/state.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/base/check.h"
#include "server/dataset/result.h"
#include "server/dataset/unfinished_ranks.h"

#define ON(event) (1U << EVENT_##event)
#define TO(state) (1U << DATASET_##state)

/* These can happen to any dataset that has not been removed. */
#define ON_ANY                                                                                     \
    (ON(REPLACED) | ON(EXTRA_RANK) | ON(ABANDONED) | ON(RESUMED_WANTED) | ON(RESUMED_BUILT) |      \
     ON(BUILD_ERROR))
/* These need a rank that has not joined. */
#define ON_ABSENT_RANK (ON(JOINED) | ON(OVERDUE))
/* These need an open rank. */
#define ON_OPEN_RANK (ON(FINISHED) | ON(LOST) | ON(EXPECTED) | ON(PROMISED))
/* These need rows that are only in the journal. */
#define ON_LOAD (ON(ROWS_WANTED) | ON(LOADED) | ON(DAMAGED))
/* These need a closed dataset that the pool may have nothing to do for. */
#define ON_IDLE (ON(PUBLISHED) | ON(RESULT_WANTED) | ON(EVICT) | ON(REMOVE))

#define TO_REOPENED (TO(OPEN) | TO(FAILING))

/* A BUILT while the dataset is open is of an earlier version, and is dropped. One while it is
 * sealed or has failed gives it the same result again, after its rows had been evicted. */
const struct state_row dataset_states[DATASET_STATES] = {
    [DATASET_OPEN] = {"OPEN", PHASE_OPEN,
                      ON_ANY | ON_ABSENT_RANK | ON_OPEN_RANK | ON_LOAD | ON(BUILT),
                      TO(FAILING) | TO(SCORING) | TO(STORED)},
    [DATASET_FAILING] = {"FAILING", PHASE_OPEN,
                         ON_ANY | ON_ABSENT_RANK | ON_OPEN_RANK | ON_LOAD | ON(BUILT),
                         TO(OPEN) | TO(SCORING) | TO(STORED)},
    [DATASET_SCORING] = {"SCORING", PHASE_SCORING,
                         ON_ANY | ON_ABSENT_RANK | ON(LOADED) | ON(DAMAGED) | ON(BUILT) |
                             ON(PUBLISHED),
                         TO_REOPENED | TO(AWAITING_CLIENT) | TO(SEALED) | TO(FAILED) |
                             TO(BUILD_FAILED)},
    [DATASET_AWAITING_CLIENT] = {"AWAITING_CLIENT", PHASE_SCORING, ON_ANY | ON(PUBLISHED),
                                 TO(OPEN) | TO(SCORING) | TO(SEALED)},
    [DATASET_SEALED] = {"SEALED", PHASE_SEALED, ON_ANY | ON_LOAD | ON_IDLE | ON(BUILT),
                        TO(OPEN) | TO(SCORING) | TO(STORED) | TO(REMOVED)},
    [DATASET_FAILED] = {"FAILED", PHASE_FAILED,
                        ON_ANY | ON_ABSENT_RANK | ON_LOAD | ON_IDLE | ON(BUILT),
                        TO_REOPENED | TO(SCORING) | TO(STORED) | TO(REMOVED)},
    [DATASET_BUILD_FAILED] = {"BUILD_FAILED", PHASE_FAILED,
                              ON_ANY | ON_ABSENT_RANK | ON(ROWS_WANTED) | ON_IDLE,
                              TO_REOPENED | TO(SCORING) | TO(STORED) | TO(REMOVED)},
    [DATASET_STORED] = {"STORED", PHASE_STORED, ON_ANY | ON_ABSENT_RANK | ON_LOAD | ON_IDLE,
                        TO_REOPENED | TO(SCORING) | TO(BUILD_FAILED) | TO(REMOVED)},
    [DATASET_REMOVED] = {"REMOVED", PHASE_STORED},
};

/* Whether no rank has the dataset open, and none that is needed may still join. */
static bool no_rank_can_add(const struct dataset *dataset)
{
    return dataset->members.open == 0 &&
           (!dataset_lacks_ranks(dataset) || dataset_ranks_that_may_join(dataset) == 0);
}

/* The state that follows from which ranks have opened and finished the dataset. While ranks can add
 * to it, that is OPEN, or FAILING if it cannot complete. After that it is SCORING, or STORED if its
 * rows are only in the journal and no one has asked for the result. */
static enum dataset_state state_by_members(const struct dataset *dataset)
{
    if (!no_rank_can_add(dataset))
        return dataset_cannot_complete(dataset) ? DATASET_FAILING : DATASET_OPEN;
    bool builds = dataset->rows.location == ROWS_IN_MEMORY || dataset->results.wants_whole;
    return builds ? DATASET_SCORING : DATASET_STORED;
}

/* The state of a dataset whose result has been assembled: failed, waiting for metrics that clients
 * compute, or complete (DATASET_SEALED). */
static enum dataset_state state_by_summary(const struct dataset *dataset)
{
    if (dataset->results.summary->code)
        return DATASET_FAILED;
    return promises_outstanding(dataset->results.promises) ? DATASET_AWAITING_CLIENT
                                                           : DATASET_SEALED;
}

/* Takes a replaced rank's participant, and its rows, out of the dataset. */
static void remove_participant(struct dataset *dataset, uint32_t rank)
{
    struct dataset_members *members = &dataset->members;
    struct participant *removed = members->participants[rank];
    members->participants[rank] = NULL;
    members->joined--;
    members->open -= removed->state == PARTICIPANT_OPEN;
    members->lost -= removed->state == PARTICIPANT_LOST;
    if (removed->state == PARTICIPANT_OPEN)
        participant_mark_lost(removed, MUSTER_E_SUPERSEDED, LOSS_BY_NEWER_PROCESS);
    dataset->rows.totals.count -= removed->rows;
    dataset->rows.totals.digest++;
    promises_fail_unpublished(dataset->results.promises, removed);
    participant_unreference(removed);
    if (dataset->rows.store)
        store_drop_rank(dataset->rows.store, rank);
}

/* Adds the event's rank to the dataset as having it open, and takes on its metrics and expected row
 * count. If the dataset had already closed or failed, ranks that are done are no longer expected to
 * compute their own metrics. */
static void add_participant(struct dataset *dataset, struct dataset_event *event)
{
    struct dataset_members *members = &dataset->members;
    members->participants[event->rank] = event->participant;
    event->participant = NULL;
    members->joined++;
    members->open++;
    if (members->overdue) /* this rank may have been counted */
        members->overdue = count_overdue_ranks(dataset, members->overdue_as_of, NULL);
    metric_list_free(&dataset->results.metrics);
    dataset->results.metrics = event->metrics;
    event->metrics = (struct metric_list){0};
    dataset->rows.expected = MAX(dataset->rows.expected, event->join->request.expected_rows);
    dataset->retention.closed_at = NEVER;
    spilled_rows_unreference(dataset->rows.spilled); /* it would lack this rank's rows */
    dataset->rows.spilled = NULL;
    if (event->join->ends_promises)
        promises_end_for_new_rows(dataset->results.promises);
    dataset->results.has_had_outcome = false;
}

/* Marks the event's rank as having finished the dataset, or as lost. */
static void close_participant(struct dataset *dataset, const struct dataset_event *event)
{
    struct dataset_members *members = &dataset->members;
    struct participant *participant = members->participants[event->rank];
    CHECK(participant->state == PARTICIPANT_OPEN);
    members->open--;
    if (event->type == EVENT_FINISHED) {
        participant->state = PARTICIPANT_FINISHED;
        members->first_finished_at = MIN(members->first_finished_at, event->number);
    } else {
        participant_mark_lost(participant, (int)event->number, event->text);
        members->lost++;
    }
}

/* Takes the event's description of damage, and drops any rows whose bytes may be lost. */
static void mark_damaged(struct dataset_rows *rows, struct dataset_event *event)
{
    free(rows->damage);
    rows->damage = event->damage;
    event->damage = NULL;
    rows->totals.digest++;
    if (!event->drops_rows)
        return;
    rows->dropped_from = event->lost_from;
    rows->log.size = MIN(rows->log.size, event->lost_from); /* a load reads no further */
    if (rows->store)
        store_drop_from(rows->store, event->lost_from);
}

/* Drops a dataset's current result summary, and the one saved from before a restart. */
static void drop_summaries(struct dataset_results *results)
{
    result_summary_unreference(results->summary);
    result_summary_unreference(results->saved_summary);
    results->summary = results->saved_summary = NULL;
}

/* Discards all that was computed from a dataset that has since changed: its result and summary, the
 * metrics that clients published, and any error. Raises the version, so that an assembly under way
 * is discarded too. The summary saved from before a restart also goes, unless
 * `keeps_saved_summary`. */
static void outdate_result(struct dataset_results *results, bool keeps_saved_summary)
{
    struct result_summary *saved =
        keeps_saved_summary ? result_summary_reference(results->saved_summary) : NULL;
    drop_summaries(results);
    results->saved_summary = saved;
    result_unreference(results->whole);
    results->whole = NULL;
    promises_drop_values(results->promises);
    results->failure_code = 0;
    results->version++;
}

/* Applies an event that changes which ranks the dataset has, or marks it damaged. Discards any
 * result, which is now out of date, and returns the dataset's next state. */
static enum dataset_state apply_membership_event(struct dataset *dataset,
                                                 struct dataset_event *event)
{
    if (event->type == EVENT_REPLACED)
        remove_participant(dataset, event->rank);
    if (event->type == EVENT_JOINED || event->type == EVENT_REPLACED) {
        add_participant(dataset, event);
    } else if (event->type == EVENT_FINISHED || event->type == EVENT_LOST) {
        close_participant(dataset, event);
    } else if (event->type == EVENT_OVERDUE) {
        dataset->members.overdue = (uint32_t)event->number;
    } else if (event->type == EVENT_EXTRA_RANK) {
        dataset->members.extra_rank = event->rank;
    } else {
        mark_damaged(&dataset->rows, event);
    }
    /* A restart waits for absent ranks anew. Unless one joins, the dataset ends as it did before.
     */
    outdate_result(&dataset->results, event->type == EVENT_OVERDUE);
    enum dataset_state next = state_by_members(dataset);
    dataset->results.has_had_outcome |= next != DATASET_OPEN;
    dataset->results.wants_whole = next == DATASET_SCORING;
    return next;
}

/* Moves the event's built result into the dataset, with its summary unless the dataset has one, and
 * returns the next state. */
static enum dataset_state apply_built(struct dataset *dataset, struct dataset_event *event)
{
    struct dataset_results *results = &dataset->results;
    results->wants_whole = false;
    results->whole = event->result;
    event->result = NULL;
    if (!results->summary) {
        drop_summaries(results);
        results->summary = result_summary_reference(results->whole->summary);
    }
    return state_by_summary(dataset);
}

/* Records that loading the dataset's rows or assembling its result has failed, cancels all such
 * work that was asked for, and returns the dataset's next state. */
static enum dataset_state apply_build_error(struct dataset *dataset,
                                            const struct dataset_event *event)
{
    struct dataset_results *results = &dataset->results;
    struct muster_error failure;
    error_set(&failure, (int)event->number, "cannot assemble %s, whose rows are kept: %s",
              dataset->spec->title, event->text);
    results->failure_code = failure.code;
    free(results->failure_message);
    results->failure_message = strdup(failure.message);
    results->failure_count++;
    results->wants_whole = results->wants_resumed = false;
    if (dataset->rows.location == ROWS_LOADING)
        dataset->rows.location = ROWS_ON_DISK;
    return dataset_is_closed(dataset) && !results->summary ? DATASET_BUILD_FAILED : dataset->state;
}

/* Takes the rows out of memory, to be loaded again from disk, or with `drops_rows` frees them for
 * good. */
static void evict_rows(struct dataset *dataset, bool drops_rows)
{
    CHECK(dataset_is_idle(dataset) && dataset->rows.location != ROWS_DROPPED);
    CHECK(drops_rows ? !dataset->job->journal : dataset_has_rows_on_disk(dataset));
    if (drops_rows)
        dataset_drop_rows(dataset);
    else
        dataset_unload_rows(dataset);
    dataset->rows.location = drops_rows ? ROWS_DROPPED : ROWS_ON_DISK;
}

/* Applies an event to all of the dataset but its `state`, and returns the next state. */
static enum dataset_state apply_event(struct dataset *dataset, struct dataset_event *event)
{
    struct dataset_results *results = &dataset->results;
    enum dataset_state state = dataset->state;
    switch (event->type) {
    case EVENT_EXPECTED:
        dataset->rows.expected = event->number;
        if (event->text)
            snprintf(dataset->rows.samples_digest, sizeof dataset->rows.samples_digest, "%s",
                     event->text);
        return state;
    case EVENT_PROMISED:
    case EVENT_PUBLISHED:
        promises_put(&results->promises, event->promise);
        event->promise = NULL;
        return results->summary ? state_by_summary(dataset) : state;
    case EVENT_ABANDONED:
        promises_fail_unpublished(results->promises, event->owner);
        return results->summary ? state_by_summary(dataset) : state;
    case EVENT_ROWS_WANTED:
        CHECK(dataset->rows.location == ROWS_ON_DISK);
        dataset->rows.location = ROWS_LOADING;
        results->failure_code = 0;
        return state == DATASET_BUILD_FAILED ? DATASET_STORED : state;
    case EVENT_RESULT_WANTED:
        results->wants_whole = true;
        results->failure_code = 0;
        return results->summary ? state : DATASET_SCORING;
    case EVENT_RESUMED_WANTED:
        results->wants_resumed = true;
        return state;
    case EVENT_LOADED:
        CHECK(dataset->rows.location == ROWS_LOADING);
        dataset->rows.location = ROWS_IN_MEMORY;
        dataset->rows.store = event->store;
        event->store = NULL;
        return state;
    case EVENT_BUILT:
        return event->outdated ? state : apply_built(dataset, event);
    case EVENT_RESUMED_BUILT:
        results->wants_resumed = false;
        results->resumed = event->result;
        event->result = NULL;
        return state;
    case EVENT_BUILD_ERROR:
        return event->outdated ? state : apply_build_error(dataset, event);
    case EVENT_EVICT:
        evict_rows(dataset, event->is_for_good);
        return state;
    case EVENT_REMOVE:
        CHECK(dataset_is_idle(dataset));
        dataset_drop_rows(dataset);
        drop_summaries(results);
        dataset->rows.location = ROWS_DROPPED;
        dataset->retention.removed_by = event->text;
        return DATASET_REMOVED;
    default:
        return apply_membership_event(dataset, event);
    }
}

#define IMPLIES(condition, consequence) (!(condition) || (consequence))

/* Aborts unless the dataset's state agrees with its counts, rows and results. It makes only the
 * checks that take constant time; the simulator also counts the participants again. */
static void check_invariants(const struct dataset *dataset)
{
    const struct dataset_members *members = &dataset->members;
    const struct dataset_results *results = &dataset->results;
    enum dataset_state state = dataset->state;
    enum rows_location location = dataset->rows.location;
    CHECK(members->open + members->lost <= members->joined);
    CHECK(members->joined <= dataset->spec->ranks);
    CHECK(members->joined + members->overdue <= dataset->spec->world_size);
    CHECK(dataset_is_closed(dataset) == no_rank_can_add(dataset));
    CHECK(IMPLIES(!dataset_is_closed(dataset),
                  (state == DATASET_FAILING) == dataset_cannot_complete(dataset)));

    CHECK((location == ROWS_IN_MEMORY) == (dataset->rows.store != NULL));
    CHECK((location == ROWS_DROPPED) == (members->participants == NULL));
    CHECK(IMPLIES(results->whole || results->resumed, location == ROWS_IN_MEMORY));
    CHECK(
        IMPLIES(dataset_has_work(dataset), location == ROWS_IN_MEMORY || location == ROWS_LOADING));

    bool is_complete = state == DATASET_AWAITING_CLIENT || state == DATASET_SEALED;
    CHECK((is_complete || state == DATASET_FAILED) == (results->summary != NULL));
    CHECK(IMPLIES(is_complete, !dataset_cannot_complete(dataset)));
    CHECK(IMPLIES(results->whole, results->summary && !results->wants_whole));
    CHECK(IMPLIES(!results->summary, (state == DATASET_SCORING) == results->wants_whole));
    CHECK(IMPLIES(state == DATASET_AWAITING_CLIENT, results->whole));
    CHECK(IMPLIES(state == DATASET_BUILD_FAILED, results->failure_code));
}

/* Whether clients that wait for a dataset should be woken after an event that moved it from state
 * `from` to `to`. A thousand ranks may be waiting, so they are not woken each time that another
 * finishes, nor when the assembly begins. */
static bool concerns_waiters(const struct dataset_event *event, enum dataset_state from,
                             enum dataset_state to)
{
    const uint32_t answers = ON(PUBLISHED) | ON(ABANDONED) | ON(LOADED) | ON(BUILT) |
                             ON(RESUMED_BUILT) | ON(BUILD_ERROR);
    return (to != from && to != DATASET_SCORING) || answers & 1U << event->type;
}

/* Whether a dataset's event is to be logged and counted: a lost rank, damage, an error in loading
 * or assembling, or a new result. `from` is the dataset's state before the event. */
static bool is_announced(const struct dataset_event *event, enum dataset_state from)
{
    if (event->outdated)
        return false;
    if (event->type == EVENT_BUILT)
        return from == DATASET_SCORING;
    return (ON(LOST) | ON(DAMAGED) | ON(BUILD_ERROR)) & 1U << event->type;
}

unsigned dataset_apply(struct dataset *dataset, struct dataset_event *event)
{
    enum dataset_state from = dataset->state;
    CHECK(dataset_states[from].events & 1U << event->type);
    enum dataset_state to = apply_event(dataset, event);
    CHECK(to == from || dataset_states[from].successors & 1U << to);
    dataset->state = to;
    check_invariants(dataset);
    return (dataset_has_work(dataset) ? EFFECT_START_WORK : 0) |
           (concerns_waiters(event, from, to) ? EFFECT_WAKE : 0) |
           (is_announced(event, from) ? EFFECT_ANNOUNCE : 0);
}
