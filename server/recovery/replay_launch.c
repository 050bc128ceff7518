/* Rebuilds what has become of each rank of a launch, from the launch's file. */
#include "server/recovery/replay.h"

/* Applies one record of a launch's file, other than the first, unless it is malformed. */
static int replay_launch_record(struct recovery *recovery, struct launch *launch,
                                struct record *record, struct muster_error *error)
{
    launch->ranks_return |= record->type == RECORD_RANKS_RETURN;
    launch->may_be_two_runs |= record->type == RECORD_TWO_RUNS;
    if (record->type == RECORD_RANK_SUCCEEDED || record->type == RECORD_RANK_REFUSED) {
        uint32_t rank;
        CODEC_VALUE(&record->body, rank);
        if (record->body.failed || rank >= launch->world_size)
            return 0;
        launch->slots[rank].has_succeeded |= record->type == RECORD_RANK_SUCCEEDED;
        launch->slots[rank].has_opened |= record->type == RECORD_RANK_REFUSED;
        return 0;
    }
    if (record->type == RECORD_PROGRAM)
        return launch_set_program(launch, record->body.in, record->body.size) ? 0
                                                                              : FAIL_MEMORY(error);
    if (record->type == RECORD_RANK_COMMAND) {
        struct rank_command_record command;
        CODEC_VALUE(&record->body, command);
        if (!record->body.failed && command.rank < launch->world_size && command.turn < TURNS)
            launch_set_command(launch, &command);
        return 0;
    }
    struct rank_slot_record slot;
    CODEC_VALUE(&record->body, slot);
    if (record->type != RECORD_RANK_SLOT || record->body.failed ||
        slot.rank >= launch->world_size || slot.departure > DEPARTURE_SILENT)
        return 0;
    launch->slots[slot.rank].has_succeeded = false;
    launch_set_slot(launch, slot.rank, slot.departure,
                    slot.departure == DEPARTURE_CLEAN
                        ? recovery->now
                        : recovery_local_time(recovery, slot.left_at));
    return recovery_fill_rank_slot(recovery, launch, slot.rank, &slot.process, error);
}

/* Rebuilds a launch from the records of its journal file, and readies the file for more. */
static int replay_launch_records(struct recovery *recovery, struct record_reader *reader,
                                 struct file_id id, struct muster_error *error)
{
    struct record *record = record_next(reader);
    struct launch_record first = {0};
    if (record && record->type == RECORD_LAUNCH)
        launch_record_codec(&record->body, &first);
    if (!first.number || record->body.failed)
        return MUSTER_E_PROTOCOL;
    struct job *job;
    struct launch *launch;
    TRY(recovery_find_launch(recovery, &first, &job, &launch, error));
    while ((record = record_next(reader)))
        TRY(replay_launch_record(recovery, launch, record, error));
    journal_discard(&launch->log, REMOVE_AFTER_UNLOCK);
    launch->log = (struct journal_file){recovery->aggregator->journal, id};
    return record_reader_adopt(reader, &launch->log, error);
}

/* Datasets and sessions name their launches too, so one can do without its file. */
int replay_launch(struct recovery *recovery, struct file_id id, struct muster_error *error)
{
    struct record_reader reader;
    int status = record_reader_open(&reader, recovery->aggregator->journal, id, error);
    if (status == 0)
        status = replay_launch_records(recovery, &reader, id, error);
    record_reader_close(&reader);
    if (status != 0 && !is_resource_failure(status))
        journal_remove(recovery->aggregator->journal, id, REMOVE_AFTER_UNLOCK);
    return is_resource_failure(status) ? status : 0;
}
