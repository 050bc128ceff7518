#include "server/dataset/unfinished_ranks.h"

#include <inttypes.h>

#include "common/base/text.h"

enum { DESCRIBED_LOSSES = 3 };

/* The status of a rank that has neither finished nor been lost with the dataset open. */
enum rank_status {
    NEVER_CONNECTED,
    GONE,
    SILENT,
    SUPERSEDED,
    AMBIGUOUS,
    BLOCK_ENDED,
    FIRST_THAT_MAY_FINISH,
    PUSHING = FIRST_THAT_MAY_FINISH,
    NOT_OPENED,
    NOT_CONNECTED,
    RANK_STATUSES,
};

/* For one rank, and for several. */
static const char *const phrases[RANK_STATUSES][2] = {
    [NEVER_CONNECTED] = {"did not connect within the join timeout",
                         "did not connect within the join timeout"},
    [GONE] = {"ended without opening it", "ended without opening it"},
    [SILENT] = {"was silent for a lease before opening it",
                "were silent for a lease before opening it"},
    [SUPERSEDED] = {"had not opened it when a newer launch resumed it",
                    "had not opened it when a newer launch resumed it"},
    [AMBIGUOUS] = {"had not opened it when two processes claimed one rank; set MUSTER_LAUNCH",
                   "had not opened it when two processes claimed one rank; set MUSTER_LAUNCH"},
    [BLOCK_ENDED] = {"had not opened it when the muster.serve block ended",
                     "had not opened it when the muster.serve block ended"},
    [PUSHING] = {"has not finished", "have not finished"},
    [NOT_OPENED] = {"has not opened it", "have not opened it"},
    [NOT_CONNECTED] = {"has not opened it, nor connected", "have not opened it, nor connected"},
};

/* Whether the dataset is for several ranks, and its launch may mix the processes of two separate
 * runs, because two processes have claimed one rank. */
static bool may_mix_runs(const struct dataset *dataset)
{
    return dataset->launch->may_be_two_runs && dataset->spec->ranks > 1;
}

int64_t rank_join_deadline(const struct dataset *dataset, uint32_t rank)
{
    const struct launch *launch = dataset->launch;
    const struct rank_slot *slot = &launch->slots[rank];
    int64_t opened_at = dataset->spec->opened_at;
    int64_t join_timeout_ms = dataset->spec->join_timeout_ms;
    if (dataset->members.taken_over || may_mix_runs(dataset) || dataset->rows.damage ||
        dataset->job->awaits_no_ranks)
        return INT64_MIN;
    if (slot->sessions)
        return NEVER;
    if (!slot->taken)
        return opened_at + join_timeout_ms;
    /* A process that has closed its worker may be about to connect again, and a new one to start.
     */
    if (slot->departure == DEPARTURE_CLEAN)
        return MAX(slot->left_at, opened_at) +
               MAX(dataset->job->lease_ms, launch->ranks_return ? join_timeout_ms : 0);
    /* A loss costs the passes that were under way. The rank may be back for later ones. */
    bool may_return = slot->departure == DEPARTURE_SILENT || launch->ranks_return;
    return may_return && slot->left_at < opened_at ? opened_at + join_timeout_ms : INT64_MIN;
}

uint32_t count_overdue_ranks(const struct dataset *dataset, int64_t now, int64_t *next_deadline)
{
    const struct dataset_members *members = &dataset->members;
    uint32_t overdue = 0;
    int64_t next = NEVER;
    for (uint32_t rank = 0; dataset_lacks_ranks(dataset) && rank < dataset->spec->world_size;
         rank++) {
        int64_t deadline = members->participants[rank] ? NEVER : rank_join_deadline(dataset, rank);
        if (deadline <= now)
            overdue++;
        else
            next = MIN(next, deadline);
    }
    if (next_deadline)
        *next_deadline = next;
    return overdue;
}

/* Why a rank has not opened the dataset, and whether it still may. */
static enum rank_status absent_rank_status(const struct dataset *dataset, uint32_t rank)
{
    const struct rank_slot *slot = &dataset->launch->slots[rank];
    if (dataset->members.taken_over)
        return SUPERSEDED;
    if (may_mix_runs(dataset))
        return AMBIGUOUS;
    if (dataset->job->awaits_no_ranks)
        return BLOCK_ENDED;
    if (rank_join_deadline(dataset, rank) > dataset->members.overdue_as_of)
        return slot->taken ? NOT_OPENED : NOT_CONNECTED;
    if (!slot->taken)
        return NEVER_CONNECTED;
    return slot->departure == DEPARTURE_SILENT ? SILENT : GONE;
}

const char *rank_describe_absence(const struct dataset *dataset, uint32_t rank)
{
    return phrases[absent_rank_status(dataset, rank)][0];
}

/* Appends "rank 3 " and the phrase `one`, or "ranks 3 and 5 " and the phrase `several`, for a list
 * of int64_t ranks. Appends nothing for an empty list. */
static void describe_group(struct buffer *text, const struct buffer *ranks, const char *one,
                           const char *several)
{
    size_t count = ranks->size / sizeof(int64_t);
    if (count == 0)
        return;
    buffer_separate(text, "; ");
    buffer_printf(text, "rank%s ", plural(count));
    text_list_numbers(text, (const int64_t *)ranks->data, count, count);
    buffer_printf(text, " %s", count == 1 ? one : several);
}

/* Appends the likely cures if more or fewer ranks opened the dataset than `ranks` asks for. */
static void describe_ranks_option(struct buffer *text, const struct dataset *dataset)
{
    if (dataset->members.extra_rank >= 0) {
        buffer_separate(text, "; ");
        buffer_printf(text, "rank %" PRId64 " opened it too, one more than ranks=%u allows",
                      dataset->members.extra_rank, dataset->spec->ranks);
    }
    if (dataset_lacks_ranks(dataset) && dataset->spec->ranks < dataset->spec->world_size)
        buffer_printf(text, " (it needs %u more of these)",
                      dataset->spec->ranks - dataset->members.joined);
    if (!dataset_lacks_ranks(dataset) || dataset->members.lost || dataset->members.taken_over ||
        may_mix_runs(dataset) || dataset->job->awaits_no_ranks)
        return;
    if (dataset->launch->shares_identity && program_has_look_alike(dataset->launch->program))
        buffer_printf(text, "; the ranks run several programs at once, so if this one's command "
                            "line depends on the rank, give each program its own MUSTER_LAUNCH");
    else if (dataset->launch->shares_identity)
        buffer_printf(text, "; a rank's new process began another launch, so if it was to go on "
                            "with this run, set MUSTER_LAUNCH and give each pass its step");
    buffer_printf(text, "; if only %u rank%s should open it, pass ranks=%u",
                  dataset->members.joined, plural(dataset->members.joined),
                  dataset->members.joined);
}

bool unfinished_ranks_list(struct unfinished_ranks *unfinished, const struct dataset *dataset)
{
    /* What the journal no longer says of the ranks cannot be told from what never happened. */
    if (dataset->rows.damage) {
        buffer_printf(&unfinished->text, "its %s is damaged: %s",
                      dataset->job->journal ? "journal" : "spill file", dataset->rows.damage);
        return !unfinished->text.failed;
    }
    struct buffer groups[RANK_STATUSES] = {0};
    struct buffer other_losses = {0};
    size_t losses = 0;
    for (int64_t rank = 0; rank < dataset->spec->world_size; rank++) {
        const struct participant *participant = dataset->members.participants[rank];
        if (participant ? participant->state == PARTICIPANT_FINISHED
                        : !dataset_lacks_ranks(dataset))
            continue;
        bool may_finish = false;
        if (!participant || participant->state == PARTICIPANT_OPEN) {
            enum rank_status status =
                participant ? PUSHING : absent_rank_status(dataset, (uint32_t)rank);
            buffer_append(&groups[status], &rank, sizeof rank);
            may_finish = status >= FIRST_THAT_MAY_FINISH;
        } else if (losses++ < DESCRIBED_LOSSES) {
            buffer_separate(&unfinished->text, "; ");
            buffer_printf(&unfinished->text, "rank %" PRId64 " %s", rank,
                          participant_loss_reason(participant));
        } else {
            buffer_append(&other_losses, &rank, sizeof rank);
        }
        buffer_append(may_finish ? &unfinished->pending : &unfinished->missing, &rank, sizeof rank);
    }

    bool failed = other_losses.failed;
    describe_group(&unfinished->text, &other_losses, "was lost too", "were lost too");
    buffer_free(&other_losses);
    for (size_t i = 0; i < RANK_STATUSES; i++) {
        describe_group(&unfinished->text, &groups[i], phrases[i][0], phrases[i][1]);
        failed |= groups[i].failed;
        buffer_free(&groups[i]);
    }
    describe_ranks_option(&unfinished->text, dataset);
    return !failed && !unfinished->text.failed && !unfinished->missing.failed &&
           !unfinished->pending.failed;
}

void unfinished_ranks_free(struct unfinished_ranks *unfinished)
{
    buffer_free(&unfinished->missing);
    buffer_free(&unfinished->pending);
    buffer_free(&unfinished->text);
}
