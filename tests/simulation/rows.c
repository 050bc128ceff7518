#include "tests/simulation/rows.h"

enum { MAX_BLOB_BYTES = 150000, COLUMNS = 3 };

/* Writes the blob of a row with this tag, and returns its size. */
static size_t make_blob(int64_t tag, uint8_t out[static MAX_BLOB_BYTES])
{
    uint64_t hash = scramble((uint64_t)tag);
    /* Mostly small, so that many frames share the ring. */
    size_t size = (hash >> 32) % (tag % 2 && hash % 75 == 0 ? MAX_BLOB_BYTES : 200);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)((hash >> i % 8 * 8) + i / 8);
    return size;
}

struct push {
    struct ring_writer writer;
    struct process *process;
    room_waiter *wait_for_room;
};

static int on_ring_full(struct ring_writer *writer, size_t size)
{
    struct push *push = CONTAINER_OF(writer, struct push, writer);
    return push->wait_for_room(push->process, size);
}

static void on_published(struct ring_writer *writer, uint64_t head)
{
    (void)head;
    struct process *process = CONTAINER_OF(writer, struct push, writer)->process;
    process->due = MIN(process->due, world.now + (int64_t)roll(3));
}

int rows_push(struct process *process, uint32_t handle, const struct row *rows, size_t count,
              room_waiter *wait_for_room)
{
    static uint8_t blob[MAX_BLOB_BYTES];
    int64_t ids[MAX_SIMULATED_PUSH_ROWS];
    int64_t tags[MAX_SIMULATED_PUSH_ROWS];
    int64_t offsets[MAX_SIMULATED_PUSH_ROWS + 1] = {0};
    struct buffer blobs = {0};
    REQUIRE(buffer_reserve(&blobs, 1), "out of memory");
    for (size_t i = 0; i < count; i++) {
        ids[i] = rows[i].id;
        tags[i] = rows[i].tag;
        buffer_append(&blobs, blob, make_blob(tags[i], blob));
        offsets[i + 1] = (int64_t)blobs.size;
    }
    const struct muster_column given[COLUMNS] = {
        {"id", MUSTER_I64, ids},
        {"tag", MUSTER_I64, tags},
        {"blob", MUSTER_BYTES, blobs.data, .offsets = offsets}};
    struct column columns[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        REQUIRE(column_adopt(&given[i], (int64_t)count, &columns[i], NULL) == 0,
                "a column is malformed");

    struct push push = {
        {&process->ring, on_ring_full, on_published, handle}, process, wait_for_room};
    size_t size = batch_size((int64_t)count, columns, COLUMNS);
    int status = ring_push(&push.writer, (int64_t)count, columns, COLUMNS, size);
    world_trace("process %d pushed %zu rows to handle %u: status %d", process->number, count,
                handle, status);
    buffer_free(&blobs);
    return status;
}

void rows_decode(const struct buffer *reply, struct buffer *out)
{
    static uint8_t blob[MAX_BLOB_BYTES];
    struct batch_header header;
    struct column columns[COLUMNS];
    REQUIRE(batch_decode_header(reply->data, reply->size, &header, NULL) == 0 &&
                header.column_count == COLUMNS &&
                batch_decode_columns(reply->data, reply->size, columns, NULL) == 0,
            "a batch is malformed");
    for (size_t i = 0; i < header.rows; i++) {
        struct row row = {((const int64_t *)columns[0].data)[i],
                          ((const int64_t *)columns[1].data)[i]};
        const int64_t *offsets = columns[2].offsets + i;
        size_t size = make_blob(row.tag, blob);
        REQUIRE(offsets[1] - offsets[0] == (int64_t)size &&
                    memcmp(blob, columns[2].data + offsets[0], size) == 0,
                "a row's bytes were corrupted");
        buffer_append(out, &row, sizeof row);
    }
}

size_t rows_deduplicate(struct row *rows, size_t count)
{
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++) {
        struct row row = rows[i];
        size_t at = 0;
        while (at < distinct && rows[at].id < row.id)
            at++;
        if (at < distinct && rows[at].id == row.id)
            continue;
        memmove(rows + at + 1, rows + at, (distinct++ - at) * sizeof row);
        rows[at] = row;
    }
    return distinct;
}
