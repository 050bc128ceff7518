#include "server/dataset/rows.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "server/base/mapped.h"

/* Adds one push's rows, bytes and checksum to a dataset's totals. */
static void add_chunk_to_totals(struct row_totals *totals, uint32_t rows,
                                const struct extent *extent)
{
    totals->count += rows;
    totals->bytes += extent->size;
    totals->digest += extent->checksum | 1;
}

int dataset_count_resumed(struct dataset *dataset, const struct resumed_record *resumed,
                          struct muster_error *error)
{
    const struct extent *extent = &resumed->extent;
    add_chunk_to_totals(&dataset->rows.totals, resumed->rows, extent);
    dataset->job->bytes += extent->size;
    if (!dataset_uses_rows_file(dataset, extent->file))
        buffer_append(&dataset->rows.resumed_files, &extent->file, sizeof extent->file);
    return dataset->rows.resumed_files.failed ? FAIL_MEMORY(error) : 0;
}

int dataset_begin_rows(struct dataset *dataset, struct dataset *previous,
                       struct muster_error *error)
{
    struct store *store =
        store_new(&dataset->spec->key, dataset->spec->mask, dataset->job->disk, &dataset->rows.log);
    if (!store)
        return FAIL_MEMORY(error);
    dataset->rows.store = store;
    dataset->rows.location = ROWS_IN_MEMORY;
    if (!previous)
        return 0;
    lock_acquire(&previous->rows.lock);
    int status = store_resume_from(store, previous->rows.store, error);
    lock_release(&previous->rows.lock);
    if (status == 0)
        status = store_check_writes(previous->rows.store, previous->rows.dropped_from, error);
    for (size_t i = 0; i < store->chunk_count && status == 0; i++) {
        const struct stored_chunk *stored = &store->chunks[i];
        struct resumed_record resumed = {stored->chunk->rank, stored->chunk->rows, stored->extent};
        status = dataset_count_resumed(dataset, &resumed, error);
    }
    return status;
}

/* Adds a frame to its participant's counts, and to the dataset's if it completes a push. */
static void count_frame(struct dataset *dataset, struct participant *participant,
                        const struct frame_record *frame)
{
    participant->share = (struct stream_share){participant->share.size + frame->size, frame->end};
    participant->rows += frame->rows;
    if (frame->rows)
        add_chunk_to_totals(&dataset->rows.totals, frame->rows, &frame->extent);
}

void dataset_count_replayed_frame(struct dataset *dataset, struct participant *participant,
                                  const struct frame_record *frame)
{
    count_frame(dataset, participant, frame);
    if (frame->rows)
        dataset->job->bytes += frame->extent.size;
}

static int check_participant_is_open(const struct participant *participant,
                                     struct muster_error *error)
{
    if (participant->state != PARTICIPANT_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "the dataset is no longer open on this rank");
    return 0;
}

/* Adds `size` to the job's bytes, or fails if that would pass `quota`, where 0 is no bound. */
static int charge_job(struct job_context *job, size_t size, uint64_t quota,
                      struct muster_error *error)
{
    uint64_t held = job->bytes;
    do {
        if (quota && held + size > quota)
            return FAIL(error, MUSTER_E_LIMIT,
                        "job \"%s\" holds %" PRIu64 " bytes of rows, and %zu more would pass its "
                        "quota of %" PRIu64 "; make room with `muster rm`, or raise --job-bytes",
                        job->name, held, size, quota);
    } while (!atomic_compare_exchange_weak(&job->bytes, &held, held + size));
    return 0;
}

/* Tries once to reserve room for the push in its dataset's store, at `*offset` of the file unless
 * `offset` is NULL. Returns SPACE_MUST_GROW if the file must first be opened or mapped further, as
 * `growth` then says. After that or a success, the push holds a reference to the store. */
static int try_to_reserve(struct inbound_push *push, const uint64_t *offset,
                          struct space_growth *growth, struct muster_error *error)
{
    struct dataset_rows *rows = &push->dataset->rows;
    lock_acquire(&rows->lock);
    int status = check_participant_is_open(push->participant, error);
    if (status == 0) {
        push->store = store_reference(rows->store);
        struct space *space = &push->store->space;
        status = offset ? space_reserve_at(space, *offset, push->size, &push->reservation, growth)
                        : space_reserve(space, push->size, &push->reservation, growth);
    }
    lock_release(&rows->lock);
    return status;
}

/* Opens or maps the store's file as `growth` says, outside the rows lock, and drops the push's
 * reference to the store. */
static int grow_store(struct inbound_push *push, struct space_growth *growth,
                      struct muster_error *error)
{
    struct space *space = &push->store->space;
    space_run_growth(space, growth, error);
    lock_acquire(&push->dataset->rows.lock);
    int status = space_end_growth(space, growth, error);
    lock_release(&push->dataset->rows.lock);
    space_discard_growth(space, growth);
    store_unreference(push->store);
    push->store = NULL;
    return status;
}

/* Counts a push's bytes against its job's `quota`, where 0 is no bound, and reserves room for them
 * in the dataset's store, at `*offset` of its file unless `offset` is NULL. Opens or maps more of
 * the file if need be. */
static int charge_and_reserve(struct inbound_push *push, const uint64_t *offset, uint64_t quota,
                              struct muster_error *error)
{
    TRY(charge_job(push->dataset->job, push->size, quota, error));
    struct space_growth growth;
    int status = try_to_reserve(push, offset, &growth, error);
    while (status == SPACE_MUST_GROW) {
        status = grow_store(push, &growth, error);
        if (status == 0)
            status = try_to_reserve(push, offset, &growth, error);
    }
    if (status != 0)
        push->dataset->job->bytes -= push->size;
    return status;
}

int push_reserve(struct inbound_push *push, struct muster_error *error)
{
    return charge_and_reserve(push, NULL, push->dataset->job->max_bytes, error);
}

int push_reserve_again(struct inbound_push *push, uint64_t offset, struct muster_error *error)
{
    return charge_and_reserve(push, &offset, 0, error);
}

/* Journals and counts one frame of a push. If it is the last, `chunk` holds the decoded push, which
 * the store takes over; otherwise `chunk` is NULL. Fails if the rank no longer has the dataset
 * open, the dataset is full, the columns do not match, or the write fails. It needs the rows lock,
 * so that a push whose record fails is never seen. */
static int append_frame(struct inbound_push *push, const struct frame_record *frame,
                        struct chunk *chunk, struct muster_error *error)
{
    struct dataset_rows *rows = &push->dataset->rows;
    TRY(check_participant_is_open(push->participant, error));
    if (rows->totals.count + frame->rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "a dataset may have %u rows; split it in several",
                    MAX_DATASET_ROWS);
    struct store *store = push->store;
    TRY(store_check_writes(store, NO_FAILURE, error));
    uint64_t position = push->dataset->job->journal ? rows->log.size : store->chunk_count + 1;
    if (!push->reservation.writable &&
        !write_back_note(store->space.disk, &store->space.file, position))
        return FAIL_MEMORY(error);
    if (chunk)
        TRY(store_admit(push->store, chunk, error));
    TRY(record_append(&rows->log, RECORD_FRAME, frame, sizeof *frame, error));
    count_frame(push->dataset, push->participant, frame);
    if (chunk) {
        store_add(push->store, (struct stored_chunk){chunk, frame->extent, CHUNK_PUSHED, position});
        space_release(&push->store->space, &push->reservation, true);
    }
    return 0;
}

/* Fails if `size` bytes at offset `at` of a push lie in a file that cannot supply them. */
static int check_readable(const struct inbound_push *push, size_t at, size_t size,
                          struct muster_error *error)
{
    struct disk *disk = push->dataset->job->disk;
    if (push->reservation.writable || mapped_bytes_are_readable(push->reservation.bytes + at, size))
        return 0;
    return disk->fail_unreadable(disk, error);
}

/* Copies to `block` the part of a checksum block that was written before offset `at` of the push.
 * Fails if the disk has changed it. */
static int read_block_start(const struct inbound_push *push, size_t at, uint8_t *block,
                            struct muster_error *error)
{
    size_t size = at % CHECKSUM_BLOCK_BYTES;
    if (!size)
        return 0;
    TRY(check_readable(push, at - size, size, error));
    memcpy(block, push->reservation.bytes + at - size, size);
    struct running_checksum again = push->written_checksum;
    if (checksum_extend(&again, block, size) == push->written_checksum.of_all)
        return 0;
    struct disk *disk = push->dataset->job->disk;
    return disk->fail_unreadable(disk, error);
}

int push_write(struct inbound_push *push, size_t at, uint8_t *block, size_t size,
               struct muster_error *error)
{
    size_t lead = at % CHECKSUM_BLOCK_BYTES;
    /* The checksum is of what arrived. One of the file would vouch for a write that it has lost. */
    if (push->dataset->job->journal) {
        if (at == push->filled)
            push->written_checksum = push->checksum;
        TRY(read_block_start(push, at, block, error));
        checksum_extend(&push->written_checksum, block, lead + size);
    }
    return space_write(&push->store->space, &push->reservation, at, block + lead, size, error);
}

int push_store_frame(struct inbound_push *push, struct frame_record *frame,
                     struct muster_error *error)
{
    struct dataset_rows *rows = &push->dataset->rows;
    const struct reservation *reservation = &push->reservation;
    struct frame_record record = *frame;
    push->checksum = push->written_checksum;
    if (push->dataset->job->journal)
        record.extent = (struct extent){push->store->space.file.id.number, reservation->offset,
                                        push->size, push->checksum.of_all};
    struct chunk *chunk = NULL;
    if (push->filled == push->size) {
        TRY(check_readable(push, 0, push->size, error));
        TRY(chunk_decode(reservation->bytes, push->size, frame->rank, &chunk, error));
        record.rows = chunk->rows;
    }
    lock_acquire(&rows->lock);
    int status = append_frame(push, &record, chunk, error);
    lock_release(&rows->lock);
    if (status != 0) {
        chunk_free(chunk);
    } else if (chunk) {
        /* What the push was charged is now the dataset's. */
        store_unreference(push->store);
        push->store = NULL;
        frame->rows = record.rows;
    }
    return status;
}

void push_cancel_reservation(struct inbound_push *push)
{
    if (!push->store)
        return;
    struct dataset *dataset = push->dataset;
    lock_acquire(&dataset->rows.lock);
    struct space *space = &push->store->space;
    if (!push->reservation.writable) /* a lost write may be why it was refused */
        write_back_note(space->disk, &space->file, AFTER_ALL_ROWS);
    space_release(space, &push->reservation, false);
    if (!dataset->members.open)
        space_close_idle_file(space);
    lock_release(&dataset->rows.lock);
    dataset->job->bytes -= push->size;
    store_unreference(push->store);
    push->store = NULL;
}
