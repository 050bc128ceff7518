#include "worker/core/ring.h"

#include "common/protocol.h"

static void copy_in(struct ring_writer *writer, const uint8_t *bytes, size_t size)
{
    struct ring *ring = writer->ring;
    size_t at = writer->position & (ring->size - 1);
    size_t before_wrap = MIN(size, ring->size - at);
    memcpy(ring->bytes + at, bytes, before_wrap);
    if (before_wrap < size)
        memcpy(ring->bytes, bytes + before_wrap, size - before_wrap);
    writer->position += size;
}

/* A frame takes at most a quarter of the ring, so that a large push is sent while it is written. */
static int begin_frame(struct ring_writer *writer)
{
    size_t largest = MIN(writer->ring->size / 4, MAX_FRAME_BYTES) - sizeof(struct frame_header);
    struct frame_header header = {
        .version = PROTOCOL_VERSION,
        .flags = writer->unframed == writer->push_size ? FRAME_BEGINS_PUSH : 0,
        .size = (uint32_t)MIN(writer->unframed, largest),
        .position = writer->position,
        .push_size = writer->push_size,
        .handle = writer->handle,
    };
    size_t whole = sizeof header + header.size;
    if (ring_room(writer->ring) < whole)
        TRY(writer->wait_for_room(writer, whole));
    writer->frame_end = writer->position + whole;
    writer->unframed -= header.size;
    copy_in(writer, (const uint8_t *)&header, sizeof header);
    return 0;
}

static void write_bytes(struct sink *sink, const void *bytes, size_t size)
{
    struct ring_writer *writer = CONTAINER_OF(sink, struct ring_writer, sink);
    for (size_t done = 0; done < size && writer->status == 0;) {
        if (writer->position == writer->frame_end) {
            writer->status = begin_frame(writer);
            continue;
        }
        size_t part = MIN(size - done, writer->frame_end - writer->position);
        copy_in(writer, (const uint8_t *)bytes + done, part);
        done += part;
        if (writer->position == writer->frame_end) {
            atomic_store(&writer->ring->head, writer->position);
            writer->published(writer, writer->position);
        }
    }
}

int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size)
{
    writer->sink = (struct sink){.write = write_bytes};
    writer->status = 0;
    writer->position = writer->frame_end = atomic_load(&writer->ring->head);
    writer->push_size = writer->unframed = size;
    batch_encode(rows, columns, count, &writer->sink);
    return writer->status;
}
