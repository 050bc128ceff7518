#include "server/dataset/load.h"

#include <inttypes.h>

#include "server/base/mapped.h"
#include "server/journal/record.h"
#include "server/store/spill.h"

struct loader {
    struct store *store;
    uint32_t world_size;
    uint64_t corrupt_rows;
    uint64_t corrupt_file;
    uint64_t intact_size; /* of the dataset's own file */
};

/* Decodes the chunk of rows that `record` locates in the journal. Fails if its bytes are missing,
 * malformed or fail their checksum. */
static int read_chunk(struct loader *loader, const struct resumed_record *record,
                      struct chunk **out, struct muster_error *error)
{
    const struct extent *extent = &record->extent;
    const uint8_t *bytes;
    TRY(space_locate(&loader->store->space, extent->file, extent->offset, extent->size, &bytes,
                     error));
    if (!bytes || extent->offset % 8 || record->rank >= MAX_WORLD_SIZE ||
        !mapped_bytes_are_readable(bytes, extent->size) ||
        checksum_extend(&(struct running_checksum){0}, bytes, extent->size) != extent->checksum)
        return FAIL(error, MUSTER_E_PROTOCOL, "damaged");
    return chunk_decode(bytes, extent->size, record->rank, out, error);
}

/* Adds one chunk of rows from the journal to the store. Fails only for want of memory or of the
 * disk. Rows that are damaged are counted, and left out. */
static int load_chunk(struct loader *loader, const struct resumed_record *record,
                      enum chunk_status chunk_status, struct muster_error *error)
{
    struct chunk *chunk = NULL;
    int status = read_chunk(loader, record, &chunk, error);
    if (status == 0)
        status = store_admit(loader->store, chunk, error);
    if (status == 0) {
        chunk->resumed_from = chunk_status == CHUNK_RESUMED ? record->extent.file : 0;
        store_add(loader->store, (struct stored_chunk){chunk, record->extent, chunk_status});
        return 0;
    }
    chunk_free(chunk);
    if (status == MUSTER_E_NO_MEMORY || status == MUSTER_E_SYSTEM)
        return status;
    loader->corrupt_rows += MAX(record->rows, 1);
    loader->corrupt_file = record->extent.file;
    return 0;
}

/* Adds to the loader's store the batches of rows that one journal record refers to. If the record
 * is of a rank opening the dataset a second time, drops that rank's earlier rows. `joined` has a
 * flag for each rank, which its first open sets. */
static int load_record(struct loader *loader, struct record *record, uint8_t *joined,
                       struct muster_error *error)
{
    TRY(codec_check_memory(&record->body, error));
    if (record->type == RECORD_FRAME) {
        struct frame_record frame;
        CODEC_VALUE(&record->body, frame);
        struct resumed_record whole = {frame.rank, frame.rows, frame.extent};
        return frame.rows ? load_chunk(loader, &whole, CHUNK_PUSHED, error) : 0;
    }
    if (record->type == RECORD_JOIN) {
        uint32_t rank;
        CODEC_VALUE(&record->body, rank);
        if (rank < loader->world_size && joined[rank])
            store_drop_rank(loader->store, rank);
        if (rank < loader->world_size)
            joined[rank] = true;
    }
    while (record->type == RECORD_RESUMED && record->body.at < record->body.size &&
           !record->body.failed) {
        struct resumed_record resumed;
        CODEC_VALUE(&record->body, resumed);
        TRY(load_chunk(loader, &resumed, CHUNK_RESUMED, error));
    }
    return 0;
}

/* Adds to the store the chunks that a dataset's journal file tells of. It reads only as far as
 * `log->size`, which is what the dataset's state was made from. */
static int load_records(struct loader *loader, const struct journal_file *log,
                        struct muster_error *error)
{
    uint8_t joined[MAX_WORLD_SIZE] = {0};
    struct record_reader reader;
    int status = record_reader_open(&reader, log->journal, log->id, error);
    while (status == 0 && reader.at < log->size && record_next(&reader))
        status = load_record(loader, &reader.record, joined, error);
    loader->intact_size = reader.at;
    record_reader_close(&reader);
    return status;
}

/* Says in `damage` which records or rows a load could not read. The message is empty if there were
 * none. */
static void describe_damage(const struct loader *loader, const struct journal_file *log,
                            struct muster_error *damage)
{
    char name[FILE_NAME_BYTES];
    damage->message[0] = '\0';
    if (loader->intact_size < log->size)
        error_set(damage, 0, "%s cannot be read past byte %" PRIu64, journal_name(log->id, name),
                  loader->intact_size);
    else if (loader->corrupt_rows)
        error_set(damage, 0, "%" PRIu64 " of the rows in %s are missing or fail their checksum",
                  loader->corrupt_rows,
                  journal_name((struct file_id){loader->corrupt_file, FILE_ROWS}, name));
}

int load_rows(const struct dataset_spec *spec, const struct journal_file *log, struct store **out,
              struct muster_error *damage, struct muster_error *error)
{
    struct loader loader = {store_new(&spec->key, spec->mask, log->journal->disk, log),
                            spec->world_size};
    if (!loader.store)
        return FAIL_MEMORY(error);
    int status = load_records(&loader, log, error);
    if (status != 0) {
        store_unreference(loader.store);
        return status;
    }
    describe_damage(&loader, log, damage);
    *out = loader.store;
    return 0;
}

int load_spilled_rows(const struct dataset_spec *spec, struct spilled_rows *spilled,
                      struct store **out, struct muster_error *error)
{
    struct store *store =
        store_new(&spec->key, spec->mask, spilled->file->disk, &(struct journal_file){0});
    if (!store)
        return FAIL_MEMORY(error);
    int status = spill_read(spilled, store, error);
    if (status == 0)
        *out = store;
    else
        store_unreference(store);
    return status;
}
