#include "server/job/dataset_events.h"

#include <inttypes.h>

#include "server/dataset/announce.h"
#include "server/dataset/records.h"
#include "server/dataset/state.h"
#include "server/dataset/unfinished_ranks.h"

/* After an event has changed a dataset: updates which of its job's lists it is in, and queues the
 * `effects` (a mask of EFFECT_* bits) that start background work or wake waiting clients, to be
 * carried out when the job is unlocked. */
static void note_effects(struct dataset_entry *entry, unsigned effects)
{
    const struct dataset *dataset = &entry->dataset;
    bool is_in_memory = dataset->rows.location == ROWS_IN_MEMORY;
    bool may_be_dropped =
        dataset->rows.spilled && !entry->handles && entry->job->aggregator->policy.drops_rows;
    entry_set_listed(entry, LIST_CLOSED_IN_MEMORY, dataset_is_closed(dataset) && is_in_memory);
    entry_set_listed(entry, LIST_EVICTABLE,
                     dataset_is_closed(dataset) && (is_in_memory || may_be_dropped));
    entry_set_listed(entry, LIST_UNHELD,
                     entry->job->aggregator->policy.max_unheld && !entry->handles &&
                         dataset_is_closed(dataset) && dataset->rows.location != ROWS_DROPPED);
    entry_set_listed(entry, LIST_CLOSED, dataset->retention.closed_at != NEVER);
    entry_update_launch_lists(entry);
    if (effects & EFFECT_WAKE || dataset_is_closed(dataset))
        entry_set_listed(entry, LIST_WATCHED, true);
    effects &= EFFECT_START_WORK | EFFECT_WAKE;
    if (effects && !entry->effects)
        entry_set_listed(entry_reference(entry), LIST_WITH_EFFECTS, true);
    entry->effects |= effects;
}

int entry_apply(struct dataset_entry *entry, struct dataset_event *event,
                struct muster_error *error)
{
    struct dataset *dataset = &entry->dataset;
    bool had_outcome = dataset->results.has_had_outcome && event->type != EVENT_JOINED &&
                       event->type != EVENT_REPLACED;
    if (event->type == EVENT_NONE)
        return 0;
    unsigned effects;
    int status = dataset_record_and_apply(dataset, event, &effects, error);
    if (effects & EFFECT_ANNOUNCE)
        announce_event(dataset, event);
    /* A recovery repeats the other causes of an outcome, but finds overdue ranks anew. */
    if (!had_outcome && dataset->results.has_had_outcome && dataset->members.overdue)
        dataset_record_overdue(dataset);
    note_effects(entry, effects);
    dataset_event_free(event);
    return status;
}

void entry_apply_recorded(struct dataset_entry *entry, struct dataset_event *event)
{
    if (event->type != EVENT_NONE)
        note_effects(entry, dataset_apply_recorded(&entry->dataset, event));
    dataset_event_free(event);
}

void entry_want_spill(struct dataset_entry *entry)
{
    entry->spill_state = SPILL_WANTED;
    note_effects(entry, EFFECT_START_WORK);
}

void entry_note_unheld(struct dataset_entry *entry)
{
    if (entry->dataset.state != DATASET_REMOVED)
        note_effects(entry, 0);
}

void entry_lose_participant(struct dataset_entry *entry, const struct participant *participant,
                            int code, const char *reason)
{
    if (participant->state == PARTICIPANT_OPEN)
        entry_apply(entry, &(struct dataset_event){EVENT_LOST, participant->rank, code, reason},
                    NULL);
}

void entry_lose_open_participants(struct dataset_entry *entry, int code, const char *reason)
{
    const struct dataset_members *members = &entry->dataset.members;
    for (uint32_t rank = 0; members->open && rank < entry->dataset.spec->world_size; rank++)
        if (members->participants[rank])
            entry_lose_participant(entry, members->participants[rank], code, reason);
}

void entry_take_over_resumed(const struct dataset_entry *entry, int64_t now)
{
    const struct dataset *dataset = &entry->dataset;
    struct dataset_entry *resumed = entry_next(entry, LIST_SAME_STEP);
    if (!dataset->spec->resumed || !resumed || resumed->dataset.launch == dataset->launch ||
        resumed->dataset.spec->generation != dataset->spec->generation - 1)
        return;
    resumed->dataset.members.taken_over = true;
    entry_lose_open_participants(resumed, MUSTER_E_SUPERSEDED,
                                 "was replaced by a newer launch, which has resumed the dataset");
    entry_check_join_deadlines(resumed, now);
}

void entry_finish_participant(struct dataset_entry *entry, const struct participant *participant,
                              int64_t now)
{
    struct muster_error cause;
    if (participant->state != PARTICIPANT_OPEN ||
        entry_apply(entry, &(struct dataset_event){EVENT_FINISHED, participant->rank, now},
                    &cause) == 0)
        return;
    error_prefix(&cause, "could not finish: ");
    entry_lose_participant(entry, participant, cause.code, cause.message);
}

void entry_abandon_promises(struct dataset_entry *entry, const struct participant *participant)
{
    const struct dataset *dataset = &entry->dataset;
    if (dataset->state != DATASET_REMOVED &&
        promises_have_owner(dataset->results.promises, participant))
        entry_apply(entry, &(struct dataset_event){EVENT_ABANDONED, .owner = participant}, NULL);
}

int64_t entry_check_join_deadlines(struct dataset_entry *entry, int64_t now)
{
    struct dataset *dataset = &entry->dataset;
    if (dataset->rows.location == ROWS_DROPPED)
        return NEVER;
    int64_t next;
    uint32_t overdue = count_overdue_ranks(dataset, now, &next);
    dataset->members.overdue_as_of = now;
    if (overdue && dataset->spec->world_size - overdue < dataset->spec->ranks)
        dataset->launch->has_overdue_rank = true;
    if (overdue != dataset->members.overdue)
        entry_apply(entry, &(struct dataset_event){EVENT_OVERDUE, .number = overdue}, NULL);
    return next;
}

int entry_check_writes(struct dataset_entry *entry, struct muster_error *error)
{
    const struct dataset *dataset = &entry->dataset;
    struct muster_error cause;
    if (dataset_find_lost_write(dataset, &cause) == NO_FAILURE)
        return 0;
    /* In the other states no new result can be had, so it can wait for the next. A load that is
     * under way would bring back the dropped rows. */
    struct dataset_event event;
    if (dataset_states[dataset->state].events & 1U << EVENT_DAMAGED &&
        dataset->rows.location != ROWS_LOADING &&
        dataset_prepare_lost_write(dataset, &event, NULL) == 0) {
        entry_apply(entry, &event, NULL);
        struct muster_error reason;
        error_set(&reason, 0, "had it open when %s", cause.message);
        entry_lose_open_participants(entry, cause.code, reason.message);
    }
    return FAIL(error, cause.code, "%s: %s", dataset->spec->title, cause.message);
}

int entry_check_has_rows(const struct dataset_entry *entry, struct muster_error *error)
{
    const struct dataset *dataset = &entry->dataset;
    const struct aggregator *aggregator = entry->job->aggregator;
    if (dataset->state == DATASET_REMOVED)
        return FAIL(error, MUSTER_E_NOT_FOUND, "%s was removed by %s", dataset->spec->title,
                    dataset->retention.removed_by);
    if (dataset->rows.location == ROWS_DROPPED && aggregator->policy.max_unheld)
        return FAIL(error, MUSTER_E_NOT_FOUND,
                    "the rows of %s were removed, since no rank held it and the aggregator keeps "
                    "only the last %" PRIu64 " of each name, and %" PRIu64
                    " in all; hold on to its result, or set MUSTER_KEEP",
                    dataset->spec->title, aggregator->policy.max_in_memory,
                    aggregator->policy.max_unheld);
    if (dataset->rows.location == ROWS_DROPPED)
        return FAIL(
            error, MUSTER_E_NOT_FOUND,
            "the rows of %s were removed, since no rank held it and the aggregator keeps only the "
            "last %" PRIu64 " of each name; hold on to its result, or raise %s",
            dataset->spec->title, aggregator->policy.max_in_memory,
            aggregator->embedded ? "MUSTER_KEEP" : "its --keep, or give it a --data-dir");
    return 0;
}

int entry_need(struct dataset_entry *entry, enum need need, struct muster_error *error)
{
    TRY(entry_check_has_rows(entry, error));
    entry_check_writes(entry, NULL); /* the rows that are sound can still be had */
    struct dataset *dataset = &entry->dataset;
    const struct dataset_results *results = &dataset->results;
    bool lacks_result = need == NEED_RESULT && dataset_is_closed(dataset) && !results->whole;
    bool lacks_resumed = need == NEED_RESUMED && !results->resumed;
    if (dataset->rows.location == ROWS_ON_DISK) {
        dataset->retention.used = true;
        entry_apply(entry, &(struct dataset_event){EVENT_ROWS_WANTED}, NULL);
    }
    if (lacks_result && !results->wants_whole)
        entry_apply(entry, &(struct dataset_event){EVENT_RESULT_WANTED}, NULL);
    if (lacks_resumed && !results->wants_resumed)
        entry_apply(entry, &(struct dataset_event){EVENT_RESUMED_WANTED}, NULL);
    bool lacks_rows = dataset->rows.location != ROWS_IN_MEMORY;
    return lacks_rows || lacks_result || lacks_resumed ? RETRY_AFTER_TASK : 0;
}

void entry_note_use(struct dataset_entry *entry)
{
    struct dataset *dataset = &entry->dataset;
    if (dataset->retention.loaded_until == INT64_MIN || dataset->state == DATASET_REMOVED)
        return;
    dataset->retention.used = true;
    entry_set_listed(entry, LIST_CLOSED_IN_MEMORY, false); /* to be listed again, as the last */
    note_effects(entry, 0);
    entry_set_listed(entry, LIST_WATCHED, true);
}
