#include "server/store/spill.h"

#include "common/base/limits.h"
#include "common/columns/batch.h"
#include "server/base/mapped.h"
#include "server/journal/record.h"

/* Chunks below this size are gathered into writes of about this size. */
#define GATHERED_BYTES (256 * KIB)

/* In a region, each chunk's batch follows one of these, and is padded to 8 bytes. */
struct chunk_header {
    uint64_t size;
    uint64_t checksum;
    uint64_t resumed_from;
    uint32_t rank;
    uint32_t status;
};

/* Writes `size` bytes at `*at` in the file, and advances that. */
static int write_bytes(const struct spill_file *file, uint64_t *at, const void *bytes, size_t size,
                       struct muster_error *error)
{
    *at += size;
    return file->disk->write(file->disk, file->descriptor, *at - size, bytes, size, error);
}

/* Writes the bytes in `gathered` at `*at` in the file, advances that, and empties the buffer. */
static int write_gathered(const struct spill_file *file, uint64_t *at, struct buffer *gathered,
                          struct muster_error *error)
{
    size_t size = gathered->size;
    gathered->size = 0;
    return gathered->failed ? FAIL_MEMORY(error)
                            : write_bytes(file, at, gathered->data, size, error);
}

/* Fills a region with the chunks that were not dropped. `gathered` is scratch space. */
static int write_chunks(struct spilled_rows *region, const struct stored_chunk *chunks,
                        size_t count, struct buffer *gathered, struct muster_error *error)
{
    uint64_t at = region->offset;
    for (const struct stored_chunk *stored = chunks; stored < chunks + count; stored++) {
        if (stored->status == CHUNK_DROPPED)
            continue;
        const uint8_t *batch = batch_of_columns(stored->chunk->columns);
        size_t size = stored->extent.size;
        struct chunk_header header = {
            size, checksum_extend(&(struct running_checksum){0}, batch, size),
            stored->chunk->resumed_from, stored->chunk->rank, stored->status};
        buffer_append(gathered, &header, sizeof header);
        if (size < GATHERED_BYTES)
            buffer_append(gathered, batch, size);
        if (size >= GATHERED_BYTES || gathered->size >= GATHERED_BYTES)
            TRY(write_gathered(region->file, &at, gathered, error));
        if (size >= GATHERED_BYTES)
            TRY(write_bytes(region->file, &at, batch, size, error));
        buffer_append(gathered, &(uint64_t){0}, align8(size) - size);
        region->chunk_count++;
    }
    TRY(write_gathered(region->file, &at, gathered, error));
    return region->file->disk->sync_open(region->file->disk, region->file->descriptor, error);
}

int spill_write(struct spill_file *file, const struct stored_chunk *chunks, size_t count,
                struct spilled_rows **out, struct muster_error *error)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        if (chunks[i].status != CHUNK_DROPPED)
            size += sizeof(struct chunk_header) + align8(chunks[i].extent.size);
    struct spilled_rows *region;
    TRY(spill_file_reserve(file, size, &region, error));
    struct buffer gathered = {0};
    int status = write_chunks(region, chunks, count, &gathered, error);
    buffer_free(&gathered);
    if (status == 0)
        *out = region;
    else
        spilled_rows_unreference(region);
    return status;
}

/* Adds to the store the chunk at `*at`, and advances that past it. `end` is its region's. */
static int read_chunk(const uint8_t **at, const uint8_t *end, struct store *store,
                      struct muster_error *error)
{
    const struct chunk_header *header = (const struct chunk_header *)*at;
    const uint8_t *batch = *at + sizeof *header;
    if (batch > end || header->size > (size_t)(end - batch) ||
        checksum_extend(&(struct running_checksum){0}, batch, header->size) != header->checksum)
        return FAIL(error, MUSTER_E_SYSTEM,
                    "those in the aggregator's --spill-dir fail their checksum; check that disk");
    *at = batch + align8(header->size);
    struct chunk *chunk;
    TRY(chunk_decode(batch, header->size, header->rank, &chunk, error));
    chunk->resumed_from = header->resumed_from;
    int status = store_admit(store, chunk, error);
    if (status == 0)
        store_add(store, (struct stored_chunk){chunk, {.size = header->size}, header->status});
    else
        chunk_free(chunk);
    return status;
}

int spill_read(struct spilled_rows *spilled, struct store *store, struct muster_error *error)
{
    if (!spilled->chunk_count)
        return 0;
    store->spilled = spilled_rows_reference(spilled);
    const uint8_t *at;
    TRY(space_map_written(&store->space, spilled->file->descriptor, spilled->offset, spilled->size,
                          &at, error));
    if (!mapped_bytes_are_readable(at, spilled->size))
        return spilled->file->disk->fail_unreadable(spilled->file->disk, error);
    const uint8_t *end = at + spilled->size;
    for (size_t i = 0; i < spilled->chunk_count; i++)
        TRY(read_chunk(&at, end, store, error));
    return 0;
}
