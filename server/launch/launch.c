#include "server/launch/launch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "server/base/log.h"
#include "server/journal/optional_record.h"
#include "server/launch/keys.h"
#include "server/launch/open_counts.h"

struct launch_record launch_to_record(const struct launch *launch)
{
    return (struct launch_record){launch->launches->job->name, launch->number, launch->identity,
                                  launch->world_size, launch->kind};
}

/* Puts the launch in `list` if `listed`, and else takes it out. Returns whether that changed it. */
static bool set_listed(struct launch *launch, enum launch_list list, bool listed)
{
    /* Every member of a list has a `prev`: the first one's is the last. */
    if (listed == (launch->links[list].prev != NULL))
        return false;
    struct launch **head = &launch->launches->lists[list];
    if (listed) {
        DOUBLY_PREPEND_BY(*head, launch, links[list].prev, links[list].next);
    } else {
        DOUBLY_REMOVE_BY(*head, launch, links[list].prev, links[list].next);
        launch->links[list].prev = NULL;
    }
    return true;
}

/* Drops the launch's reference to what is known of each rank's worker. */
static void drop_worker_infos(struct launch *launch)
{
    for (uint32_t rank = 0; rank < launch->world_size; rank++)
        worker_info_assign(&launch->slots[rank].worker, NULL);
}

void launch_update_lists(struct launch *launch)
{
    bool active = launch_is_active(launch);
    if (set_listed(launch, LAUNCHES_ACTIVE, active) && !active &&
        launch != launch->launches->newest)
        drop_worker_infos(launch);
    set_listed(launch, LAUNCHES_UNIDENTIFIED,
               active && launch->kind == LAUNCH_UNIDENTIFIED && launch->world_size > 1);
    set_listed(launch, LAUNCHES_UNUSED, !launch->session_count && !launch->dataset_count);
}

/* Takes the launch out of its job's tables and lists, and frees it. Its file stays. */
static void launch_free(struct launch *launch)
{
    for (enum launch_list list = 0; list < LAUNCH_LISTS; list++)
        set_listed(launch, list, false);
    hash_table_remove(&launch->launches->by_number, &launch->in_table);
    launch_free_keys(launch);
    launch_free_open_counts(launch);
    drop_worker_infos(launch);
    free((void *)launch->program.words);
    free(launch->identity);
    free(launch);
}

struct launch *launch_find_or_add(struct launches *launches, const struct launch_record *record)
{
    struct launch *launch =
        hash_table_find(&launches->by_number, &record->number, sizeof record->number);
    if (launch)
        return launch;
    launch = calloc(1, sizeof *launch + record->world_size * sizeof(struct rank_slot));
    if (!launch)
        return NULL;
    launch->launches = launches;
    launch->number = record->number;
    launch->kind = record->kind;
    launch->identity = strdup(record->identity);
    launch->world_size = record->world_size;
    hash_table_add(&launches->by_number, &launch->in_table, launch, &launch->number,
                   sizeof launch->number);
    if (!launch->identity || launch_add_identity_key(launch, NULL) != 0) {
        launch_free(launch);
        return NULL;
    }
    struct launch *previous = launches->newest;
    if (!previous || previous->number < launch->number)
        launches->newest = launch;
    if (previous && previous != launches->newest && !launch_is_active(previous))
        drop_worker_infos(previous);
    launch_update_lists(launch);
    return launch;
}

bool launch_set_program(struct launch *launch, const void *words, size_t size)
{
    if (!size)
        return true;
    void *copy = malloc(size);
    if (!copy)
        return false;
    free((void *)launch->program.words);
    launch->program = (struct program){memcpy(copy, words, size), size / sizeof(uint32_t)};
    return true;
}

struct launch *launch_begin(struct launches *launches, const struct hello *hello)
{
    struct launch_record record = {launches->job->name,
                                   launches->newest ? launches->newest->number + 1 : 1,
                                   hello->launch, hello->world_size, hello->launch_kind};
    struct launch *launch = launch_find_or_add(launches, &record);
    size_t program_size =
        hello->launch_kind == LAUNCH_IDENTIFIED ? hello->program.count * sizeof(uint32_t) : 0;
    if (!launch || !launch_set_program(launch, hello->program.words, program_size))
        return NULL;
    launch->log = journal_new_file(launches->job->journal, FILE_LAUNCH);
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    launch_record_codec(&codec, &record);
    optional_record_append_buffer(&launch->log, RECORD_LAUNCH, &body);
    if (program_size)
        optional_record_append(&launch->log, RECORD_PROGRAM, hello->program.words, program_size);
    log_about(LOG_INFO, (struct log_topic){"launch_began", launches->job->name},
              "launch %" PRId64 " began, with a world size of %u%s%s", launch->number,
              launch->world_size, launch->identity[0] ? ": " : "", launch->identity);
    return launch;
}

void launch_set_slot(struct launch *launch, uint32_t rank, enum departure departure,
                     int64_t left_at)
{
    struct rank_slot *slot = &launch->slots[rank];
    launch->lost_ranks -= slot->departure != DEPARTURE_CLEAN;
    launch->lost_ranks += departure != DEPARTURE_CLEAN;
    slot->taken = true;
    slot->has_succeeded &= departure == DEPARTURE_CLEAN;
    slot->departure = departure;
    slot->left_at = left_at;
}

/* Writes to the launch's journal file that `process` has had the rank, and how the rank left. */
static void journal_rank_slot(struct launch *launch, uint32_t rank, const struct nonce *process)
{
    const struct rank_slot *slot = &launch->slots[rank];
    struct rank_slot_record record = {*process, slot->left_at + launch->launches->job->epoch_ms,
                                      rank, slot->departure};
    optional_record_append(&launch->log, RECORD_RANK_SLOT, &record, sizeof record);
}

int launch_arrive(struct launch *launch, uint32_t rank, const struct nonce *process,
                  struct muster_error *error)
{
    TRY(launch_add_process_key(launch, process, error));
    const struct rank_slot *slot = &launch->slots[rank];
    if (slot->taken && !slot->sessions && !launch->ranks_return) {
        launch->ranks_return = true;
        optional_record_append(&launch->log, RECORD_RANKS_RETURN, NULL, 0);
    }
    launch_set_slot(launch, rank, DEPARTURE_CLEAN, slot->left_at);
    launch->slots[rank].has_succeeded = false;
    journal_rank_slot(launch, rank, process);
    return 0;
}

void launch_depart(struct launch *launch, uint32_t rank, const struct nonce *process,
                   enum departure departure, int64_t now)
{
    launch_set_slot(launch, rank, departure, now);
    if (departure != DEPARTURE_CLEAN)
        journal_rank_slot(launch, rank, process);
}

void launch_set_command(struct launch *launch, const struct rank_command_record *record)
{
    launch->slots[record->rank].command = record->command;
    launch->slots[record->rank].turn = record->turn;
    launch->has_turn[record->turn] = true;
}

void launch_note_command(struct launch *launch, const struct rank_command_record *record)
{
    launch_set_command(launch, record);
    optional_record_append(&launch->log, RECORD_RANK_COMMAND, record, sizeof *record);
}

void launch_note_success(struct launch *launch, uint32_t rank)
{
    launch->slots[rank].has_succeeded = true;
    optional_record_append(&launch->log, RECORD_RANK_SUCCEEDED, &rank, sizeof rank);
}

void launch_note_refusal(struct launch *launch, uint32_t rank)
{
    if (launch->kind == LAUNCH_NAMED || launch->slots[rank].has_opened)
        return;
    launch->slots[rank].has_opened = true;
    optional_record_append(&launch->log, RECORD_RANK_REFUSED, &rank, sizeof rank);
}

void launch_mark_as_two_runs(struct launch *launch)
{
    if (!launch->may_be_two_runs)
        optional_record_append(&launch->log, RECORD_TWO_RUNS, NULL, 0);
    launch->may_be_two_runs = true;
}

void launches_remove_unused(struct launches *launches)
{
    for (struct launch *launch = launches->lists[LAUNCHES_UNUSED], *next; launch; launch = next) {
        next = launch_next(launch, LAUNCHES_UNUSED);
        if (launch == launches->newest)
            continue;
        journal_discard(&launch->log, REMOVE_IN_BACKGROUND);
        launch_free(launch);
    }
}

void launches_free(struct launches *launches)
{
    while (launches->by_number.count)
        launch_free(hash_table_oldest(&launches->by_number));
    launches->newest = NULL;
}
