/* Says which ranks a dataset lacks, and why. */
#include <inttypes.h>

#include "common/base/text.h"
#include "server/dataset/dataset.h"

enum { DESCRIBED_LOSSES = 3 };

/* Where a rank stands that has neither finished nor been lost with the dataset open. */
enum standing {
    NEVER_CONNECTED,
    GONE,
    SUPERSEDED,
    FIRST_HOPEFUL,
    PUSHING = FIRST_HOPEFUL,
    NOT_OPENED,
    NOT_CONNECTED,
    STANDINGS,
};

static const char *const phrases[STANDINGS][2] = {
    [NEVER_CONNECTED] = {"did not connect within the join timeout",
                         "did not connect within the join timeout"},
    [GONE] = {"ended without opening it", "ended without opening it"},
    [SUPERSEDED] = {"had not opened it when a newer launch began",
                    "had not opened it when a newer launch began"},
    [PUSHING] = {"has not finished", "have not finished"},
    [NOT_OPENED] = {"has not opened it", "have not opened it"},
    [NOT_CONNECTED] = {"has not opened it, nor connected", "have not opened it, nor connected"},
};

int64_t rank_join_deadline(const struct dataset *dataset, uint32_t rank)
{
    const struct rank_slot *slot = &dataset->launch->slots[rank];
    if (dataset->launch->superseded || dataset->damage)
        return INT64_MIN;
    if (slot->sessions)
        return NEVER;
    if (slot->lost)
        return INT64_MIN;
    /* A process that has closed its worker may be about to connect again. */
    if (slot->taken)
        return MAX(slot->left_at, dataset->opened_at) + dataset->aggregator->lease_ms;
    return dataset->opened_at + dataset->join_timeout_ms;
}

static enum standing standing_of_absent(const struct dataset *dataset, uint32_t rank)
{
    const struct rank_slot *slot = &dataset->launch->slots[rank];
    if (dataset->launch->superseded)
        return SUPERSEDED;
    if (rank_join_deadline(dataset, rank) > dataset->reviewed_at)
        return slot->taken ? NOT_OPENED : NOT_CONNECTED;
    return slot->taken ? GONE : NEVER_CONNECTED;
}

const char *rank_describe_absence(const struct dataset *dataset, uint32_t rank)
{
    return phrases[standing_of_absent(dataset, rank)][0];
}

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

static void describe_terms(struct buffer *text, const struct dataset *dataset)
{
    if (dataset->extra_rank >= 0) {
        buffer_separate(text, "; ");
        buffer_printf(text, "rank %" PRId64 " opened it too, one more than ranks=%u allows",
                      dataset->extra_rank, dataset->ranks);
    }
    if (dataset->joined < dataset->ranks && dataset->ranks < dataset->launch->world_size)
        buffer_printf(text, " (it needs %u more of these)", dataset->ranks - dataset->joined);
    if (dataset->joined < dataset->ranks && !dataset->lost && !dataset->launch->superseded)
        buffer_printf(text, "; if only %u rank%s should open it, pass ranks=%u", dataset->joined,
                      plural(dataset->joined), dataset->joined);
}

bool unfinished_ranks_take(struct unfinished_ranks *unfinished, const struct dataset *dataset)
{
    /* What the journal no longer says of the ranks cannot be told from what never happened. */
    if (dataset->damage) {
        buffer_printf(&unfinished->text, "its journal is damaged: %s", dataset->damage);
        return !unfinished->text.failed;
    }
    struct buffer groups[STANDINGS] = {0};
    struct buffer other_losses = {0};
    size_t losses = 0;
    for (int64_t rank = 0; rank < dataset->launch->world_size; rank++) {
        const struct participant *participant = dataset->participants[rank];
        if (participant ? participant->state == PARTICIPANT_FINISHED
                        : dataset->joined == dataset->ranks)
            continue;
        bool hopeful = false;
        if (!participant || participant->state == PARTICIPANT_OPEN) {
            enum standing standing =
                participant ? PUSHING : standing_of_absent(dataset, (uint32_t)rank);
            buffer_append(&groups[standing], &rank, sizeof rank);
            hopeful = standing >= FIRST_HOPEFUL;
        } else if (losses++ < DESCRIBED_LOSSES) {
            buffer_separate(&unfinished->text, "; ");
            buffer_printf(&unfinished->text, "rank %" PRId64 " %s", rank,
                          participant->loss_reason ? participant->loss_reason : "was lost");
        } else {
            buffer_append(&other_losses, &rank, sizeof rank);
        }
        buffer_append(hopeful ? &unfinished->pending : &unfinished->missing, &rank, sizeof rank);
    }

    bool failed = other_losses.failed;
    describe_group(&unfinished->text, &other_losses, "was lost too", "were lost too");
    buffer_free(&other_losses);
    for (size_t i = 0; i < STANDINGS; i++) {
        describe_group(&unfinished->text, &groups[i], phrases[i][0], phrases[i][1]);
        failed |= groups[i].failed;
        buffer_free(&groups[i]);
    }
    describe_terms(&unfinished->text, dataset);
    return !failed && !unfinished->text.failed && !unfinished->missing.failed &&
           !unfinished->pending.failed;
}

void unfinished_ranks_free(struct unfinished_ranks *unfinished)
{
    buffer_free(&unfinished->missing);
    buffer_free(&unfinished->pending);
    buffer_free(&unfinished->text);
}
