#include "tests/simulation/transitions.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/dataset/state.h"
#include "tests/simulation/world.h"

enum { RARE_COUNT = 20 };

#define NAME(event) [EVENT_##event] = #event

static const char *const event_names[EVENT_TYPES] = {
    NAME(JOINED),        NAME(REPLACED),       NAME(FINISHED),  NAME(LOST),
    NAME(OVERDUE),       NAME(EXTRA_RANK),     NAME(DAMAGED),   NAME(EXPECTED),
    NAME(PROMISED),      NAME(PUBLISHED),      NAME(ABANDONED), NAME(ROWS_WANTED),
    NAME(RESULT_WANTED), NAME(RESUMED_WANTED), NAME(LOADED),    NAME(BUILT),
    NAME(RESUMED_BUILT), NAME(BUILD_ERROR),    NAME(EVICT),     NAME(REMOVE),
};

/* How often, over all seeds, each state has had each event and each successor. */
static struct {
    uint64_t events[EVENT_TYPES];
    uint64_t successors[DATASET_STATES];
} reached[DATASET_STATES];

static void require_counts_match_participants(const struct dataset *dataset)
{
    const struct dataset_members *members = &dataset->members;
    uint32_t counts[PARTICIPANT_LOST + 1] = {0};
    uint32_t joined = 0;
    for (uint32_t rank = 0; rank < dataset->spec->world_size; rank++) {
        const struct participant *participant = members->participants[rank];
        if (participant) {
            counts[participant->state]++;
            joined++;
        }
    }
    REQUIRE(members->joined == joined && members->open == counts[PARTICIPANT_OPEN] &&
                members->lost == counts[PARTICIPANT_LOST],
            "%s has miscounted its ranks", dataset->spec->title);
}

static void require_total_matches_chunks(const struct dataset *dataset)
{
    const struct store *store = dataset->rows.store;
    int64_t rows = 0;
    for (size_t i = 0; i < store->chunk_count; i++)
        if (store->chunks[i].status != CHUNK_DROPPED)
            rows += store->chunks[i].chunk->rows;
    REQUIRE(dataset->rows.damage ? rows <= dataset->rows.totals.count
                                 : rows == dataset->rows.totals.count,
            "%s has miscounted its rows", dataset->spec->title);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
unsigned __real_dataset_apply(struct dataset *dataset, struct dataset_event *event);

unsigned __wrap_dataset_apply(struct dataset *dataset, struct dataset_event *event)
{
    enum dataset_state from = dataset->state;
    unsigned effects = __real_dataset_apply(dataset, event);
    world_trace("%s: %s leads from %s to %s", dataset->spec->title, event_names[event->type],
                dataset_states[from].name, dataset_states[dataset->state].name);
    reached[from].events[event->type]++;
    reached[from].successors[dataset->state]++;
    if (dataset->members.participants)
        require_counts_match_participants(dataset);
    if (dataset->rows.store)
        require_total_matches_chunks(dataset);
    return effects;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Prints an entry of the table if it is rare. Returns the lesser of its count and `least`. */
static uint64_t report_entry(const char *state, const char *relation, const char *name,
                             uint64_t count, uint64_t least)
{
    if (count < RARE_COUNT)
        printf("%10" PRIu64 " times only: %s %s %s\n", count, state, relation, name);
    return MIN(count, least);
}

uint64_t transitions_report(void)
{
    uint64_t least = UINT64_MAX;
    for (size_t state = 0; state < DATASET_STATES; state++) {
        const struct state_row *row = &dataset_states[state];
        for (size_t event = 0; event < EVENT_TYPES; event++)
            if (row->events & 1U << event)
                least = report_entry(row->name, "had", event_names[event],
                                     reached[state].events[event], least);
        for (size_t next = 0; next < DATASET_STATES; next++)
            if (row->successors & 1U << next)
                least = report_entry(row->name, "led to", dataset_states[next].name,
                                     reached[state].successors[next], least);
    }
    printf("%10" PRIu64 " uses of the rarest entry of the state table\n", least);
    return least;
}
