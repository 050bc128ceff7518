/* Adds rows to a dataset: by resuming an earlier generation's, and by pushes.
 * A push takes only the rows lock, which these take themselves. */
#ifndef SERVER_DATASET_ROWS_H
#define SERVER_DATASET_ROWS_H

#include "server/dataset/dataset.h"
#include "server/journal/record.h"

/* Makes the store of a dataset that no rank has joined yet. Unless `previous` is NULL, the store
 * resumes that dataset's rows, which must be in memory, and they are charged to the job. It needs
 * the job's lock. */
int dataset_begin_rows(struct dataset *dataset, struct dataset *previous,
                       struct muster_error *error);

/* Adds a chunk carried over from an earlier generation to the dataset's totals, charges it to the
 * job, and notes which file it lies in. */
int dataset_count_resumed(struct dataset *dataset, const struct resumed_record *resumed,
                          struct muster_error *error);
/* For a replay: counts a journalled frame for its rank, and charges any push that it completes to
 * the dataset and the job. */
void dataset_count_replayed_frame(struct dataset *dataset, struct participant *participant,
                                  const struct frame_record *frame);

/* A push whose frames are arriving. Only the thread that receives it uses this. The handle that it
 * is for keeps the dataset and the participant alive. */
struct inbound_push {
    size_t size; /* 0 if there is none */
    uint32_t handle;
    size_t filled; /* by whole frames */
    struct dataset *dataset;
    struct participant *participant;
    struct store *store; /* NULL unless it has a reservation; its bytes are then discarded */
    struct reservation reservation;
    struct running_checksum checksum;         /* of the `filled` bytes, if there is a journal */
    struct running_checksum written_checksum; /* of those and what has come of the next frame */
};

/* Reserves the whole push's place in the store, and charges that to the job's quota. */
int push_reserve(struct inbound_push *push, struct muster_error *error);

/* Reserves the place that a push had at `offset` of the file before a restart. It is charged to the
 * job, whatever the quota. */
int push_reserve_again(struct inbound_push *push, uint64_t offset, struct muster_error *error);

/* Writes the next `size` bytes of a push to offset `at` of its reservation, which is in a file.
 * They lie at `block + at % CHECKSUM_BLOCK_BYTES`, and the room before them is for this function's
 * use. A frame that was cut short may be written again from its start. */
int push_write(struct inbound_push *push, size_t at, uint8_t *block, size_t size,
               struct muster_error *error);

/* Journals one frame of a push, whose bytes have been written to the room reserved for it. The
 * frame may then be acknowledged. If it is the last, this also checks the batch, adds it to the
 * dataset and sets `frame->rows` to its number of rows. */
int push_store_frame(struct inbound_push *push, struct frame_record *frame,
                     struct muster_error *error);

/* Gives up the push's reservation, if it has one, and returns its bytes to the job's quota. Any
 * more of the push that arrives is discarded. */
void push_cancel_reservation(struct inbound_push *push);

#endif
