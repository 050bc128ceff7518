/* Rebuilds which process has each rank of a launch, from the launch's file. */
#include "server/recovery/replay.h"

/* Restores which process has a rank of the launch from a journal record, unless that is
 * malformed. */
static void replay_rank_slot(struct recovery *recovery, struct launch *launch,
                             struct record *record)
{
    struct rank_slot_record slot;
    CODEC_VALUE(&record->body, slot);
    if (record->type != RECORD_RANK_SLOT || record->body.failed || slot.rank >= launch->world_size)
        return;
    launch->slots[slot.rank] = (struct rank_slot){
        .taken = true, .lost = slot.lost, .process = slot.process, .left_at = recovery->now};
    if (slot.first_loss_at != NEVER)
        launch->first_loss_at = recovery_local_time(recovery, slot.first_loss_at);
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
        replay_rank_slot(recovery, launch, record);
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
