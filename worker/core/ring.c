#include "worker/core/ring.h"

#include "common/base/copy.h"

/* Enough for the headers between two columns' data. */
enum { MAX_LENT_BYTES = 256 };

static void write_at(struct ring *ring, uint64_t position, const void *bytes, size_t size)
{
    size_t at = position & (ring->size - 1);
    size_t before_wrap = MIN(size, ring->size - at);
    copy_past_cache(ring->bytes + at, bytes, before_wrap);
    if (before_wrap < size)
        copy_past_cache(ring->bytes, (const uint8_t *)bytes + before_wrap, size - before_wrap);
}

static struct span *span_at(const struct ring *ring, uint64_t index)
{
    return &ring->spans[index % MAX_SPANS];
}

void ring_add_span(struct ring *ring, struct span span)
{
    uint64_t index = atomic_load(&ring->span_head);
    *span_at(ring, index) = span;
    atomic_store(&ring->span_head, index + 1);
}

/* The index of the first span that ends after `position`, or `limit` if none before it does. */
static uint64_t find_span(struct ring *ring, uint64_t position, uint64_t limit)
{
    uint64_t first = atomic_load(&ring->span_tail);
    while (first < limit) {
        uint64_t middle = first + (limit - first) / 2;
        if (span_at(ring, middle)->end <= position)
            first = middle + 1;
        else
            limit = middle;
    }
    return first;
}

static struct segment segment_at(const struct ring *ring, const struct device_ring *device,
                                 uint64_t start, uint64_t end)
{
    size_t size = device ? device->size : ring->size;
    size_t at = start & (size - 1);
    return (struct segment){(device ? device->bytes : ring->bytes) + at,
                            MIN(end - start, size - at), device};
}

size_t ring_segments(struct ring *ring, uint64_t start, uint64_t end, struct segment *segments,
                     size_t capacity)
{
    uint64_t limit = atomic_load(&ring->span_head);
    uint64_t next = find_span(ring, start, limit);
    size_t count = 0;
    while (start < end && count < capacity) {
        struct span span = next < limit ? *span_at(ring, next) : (struct span){end, end};
        segments[count] = start < span.start
                              ? segment_at(ring, NULL, start, MIN(span.start, end))
                              : segment_at(ring, span.device, start, MIN(span.end, end));
        start += segments[count++].size;
        next += start == span.end;
    }
    return count;
}

void ring_free_to(struct ring *ring, uint64_t tail)
{
    if (ring->spans)
        atomic_store(&ring->span_tail, find_span(ring, tail, atomic_load(&ring->span_head)));
    atomic_store(&ring->tail, tail);
}

/* It becomes the start of a push that is longer than it, and so never ends. */
static uint64_t void_header(struct ring *ring, uint64_t position)
{
    struct frame_header header;
    circular_read(&header, ring->bytes, ring->size, position, sizeof header);
    header.flags = FRAME_BEGINS_PUSH;
    header.push_size = header.size + sizeof(uint64_t);
    write_at(ring, position, &header, sizeof header);
    return position + sizeof header + header.size;
}

void ring_void_frame(struct ring *ring, uint64_t position)
{
    uint64_t end = void_header(ring, position);
    /* The NIC is kept away from a GPU that has failed. */
    uint64_t limit = atomic_load(&ring->span_head);
    for (uint64_t i = find_span(ring, position, limit); i < limit && span_at(ring, i)->start < end;
         i++)
        span_at(ring, i)->device = NULL;
}

/* A frame takes at most a quarter of the ring, so that a large push is sent while it is written. */
static int begin_frame(struct ring_writer *writer)
{
    struct ring *ring = writer->ring;
    size_t capacity = writer->copier ? writer->copier->capacity : ring->size;
    size_t largest = MIN(capacity / 4, MAX_FRAME_BYTES) - sizeof(struct frame_header);
    struct frame_header header = {
        .flags = writer->unframed == writer->push_size ? FRAME_BEGINS_PUSH : 0,
        .size = (uint32_t)MIN(writer->unframed, largest),
        .position = writer->position,
        .push_size = writer->push_size,
        .handle = writer->handle,
    };
    size_t whole = sizeof header + header.size;
    size_t needed = whole + (ring->size - capacity);
    if (ring_room(ring) < needed)
        TRY(writer->wait_for_room(writer, needed));
    if (writer->copier)
        TRY(writer->copier->begin_frame(writer));
    writer->frame_start = writer->position;
    writer->frame_end = writer->position + whole;
    writer->unframed -= header.size;
    write_at(ring, writer->position, &header, sizeof header);
    writer->position += sizeof header;
    return 0;
}

/* A frame whose copies failed keeps its place, since those that did start may land there yet. */
static void end_device_frame(struct ring_writer *writer)
{
    int status = writer->copier->end_frame(writer);
    writer->status = writer->status ? writer->status : status;
    if (writer->status != 0)
        void_header(writer->ring, writer->frame_start);
}

/* How many of `size` bytes fit in the current frame, or a new one. 0 after a failure. */
static size_t claim(struct ring_writer *writer, size_t size)
{
    if (writer->status == 0 && writer->position == writer->frame_end)
        writer->status = begin_frame(writer);
    return MIN(size, writer->frame_end - writer->position);
}

static void advance(struct ring_writer *writer, size_t size)
{
    writer->position += size;
    if (writer->position < writer->frame_end)
        return;
    if (writer->copier)
        end_device_frame(writer);
    copy_fence();
    atomic_store(&writer->ring->head, writer->position);
    writer->published(writer, writer->position);
}

/* Between calls, the sink may put a little in the frame by itself. */
static void lend_room(struct ring_writer *writer)
{
    size_t at = writer->position & (writer->ring->size - 1);
    size_t room = MIN(writer->frame_end - writer->position, writer->ring->size - at);
    writer->sink.at = writer->ring->bytes + at;
    writer->sink.room = writer->lent = room ? MIN(room - 1, MAX_LENT_BYTES) : 0;
}

static struct ring_writer *take_back_room(struct sink *sink)
{
    struct ring_writer *writer = CONTAINER_OF(sink, struct ring_writer, sink);
    writer->position += writer->lent - sink->room;
    return writer;
}

static void write_bytes(struct sink *sink, const void *bytes, size_t size)
{
    struct ring_writer *writer = take_back_room(sink);
    for (size_t done = 0, part; done < size && (part = claim(writer, size - done)); done += part) {
        write_at(writer->ring, writer->position, (const uint8_t *)bytes + done, part);
        advance(writer, part);
    }
    lend_room(writer);
}

static void write_device(struct sink *sink, const struct column *column, size_t size)
{
    struct ring_writer *writer = take_back_room(sink);
    for (size_t done = 0, part; done < size && (part = claim(writer, size - done)); done += part) {
        writer->status = writer->copier->copy(writer, column, done, part);
        advance(writer, writer->status == 0 ? part : writer->frame_end - writer->position);
    }
    lend_room(writer);
}

int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size)
{
    writer->sink = (struct sink){write_bytes, write_device};
    writer->status = 0;
    writer->lent = 0;
    writer->position = writer->frame_end = atomic_load(&writer->ring->head);
    writer->push_size = writer->unframed = size;
    batch_encode(rows, columns, count, &writer->sink);
    return writer->status;
}
