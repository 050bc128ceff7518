#include "worker/core/ring.h"

#include "common/base/copy.h"

/* Enough for the headers between two columns' data. */
enum { MAX_SINK_ROOM_BYTES = 256 };

/* Copies bytes to a stream position in the ring, wrapping round its end. */
static void write_to_ring(struct ring *ring, uint64_t position, const void *bytes, size_t size)
{
    size_t at = position & (ring->size - 1);
    size_t before_wrap = MIN(size, ring->size - at);
    copy_past_cache(ring->bytes + at, bytes, before_wrap);
    if (before_wrap < size)
        copy_past_cache(ring->bytes, (const uint8_t *)bytes + before_wrap, size - before_wrap);
}

/* Returns entry `index` of the ring's circular queue of the byte ranges that lie in GPU memory. */
static struct span *span_at(const struct ring *ring, uint64_t index)
{
    return &ring->spans[index % MAX_SPANS];
}

void ring_add_span(struct ring *ring, struct span span)
{
    uint64_t index = atomic_load(&ring->span_head);
    span.frame = atomic_load(&ring->head);
    *span_at(ring, index) = span;
    atomic_store(&ring->span_head, index + 1);
}

/* Searches the ring's queue of the byte ranges that lie in GPU memory, and returns the index of the
 * first that ends after `position`. Only indices below `limit` are searched, and `limit` is
 * returned if there is none. */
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

/* Returns the address and size of the pushed bytes from position `start` up to `end`, cut short
 * where the ring wraps. They are in the GPU's ring `device` or, if that is NULL, in the host's. */
static struct segment contiguous_segment(const struct ring *ring, const struct device_ring *device,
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
                              ? contiguous_segment(ring, NULL, start, MIN(span.start, end))
                              : contiguous_segment(ring, span.device, start, MIN(span.end, end));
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

struct span *ring_next_span(struct ring *ring, uint64_t position, uint64_t end)
{
    uint64_t limit = atomic_load(&ring->span_head);
    uint64_t index = find_span(ring, position, limit);
    return index < limit && span_at(ring, index)->frame < end ? span_at(ring, index) : NULL;
}

struct frame_header ring_frame_header(const struct ring *ring, uint64_t position)
{
    struct frame_header header;
    circular_read(&header, ring->bytes, ring->size, position, sizeof header);
    return header;
}

/* Rewrites the header of the frame at `position` so that the aggregator discards it: the frame now
 * begins a push that is longer than the frame, and never ends. Returns the position after the
 * frame. */
static uint64_t cancel_frame_header(struct ring *ring, uint64_t position)
{
    struct frame_header header = ring_frame_header(ring, position);
    header.flags = FRAME_BEGINS_PUSH;
    header.push_size = header.size + sizeof(uint64_t);
    write_to_ring(ring, position, &header, sizeof header);
    return position + sizeof header + header.size;
}

/* Whether a frame has been written at `position` that is not the first of its push. */
static bool continues_push(const struct ring *ring, uint64_t position, uint64_t head)
{
    return position < head && !(ring_frame_header(ring, position).flags & FRAME_BEGINS_PUSH);
}

void ring_cancel_push(struct ring *ring, uint64_t position, uint64_t head)
{
    uint64_t end = cancel_frame_header(ring, position);
    while (continues_push(ring, end, head))
        end = cancel_frame_header(ring, end);
    if (end == head)
        ring->cancel_from = head;
    /* The NIC is kept away from a GPU that has failed. */
    for (struct span *span; (span = ring_next_span(ring, position, end)); position = span->end)
        span->device = NULL;
}

void ring_cancel_rest(struct ring *ring, uint64_t head)
{
    uint64_t position = ring->cancel_from;
    if (!position || position == head)
        return;
    ring->cancel_from = 0;
    if (continues_push(ring, position, head))
        ring_cancel_push(ring, position, head);
}

/* Waits for room for the push's next frame, writes its header, and moves the writer past that. A
 * frame takes at most a quarter of the ring, so that a large push is sent while it is written. */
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
    write_to_ring(ring, writer->position, &header, sizeof header);
    writer->position += sizeof header;
    return 0;
}

/* Ends a frame of a push that has GPU columns, so that it is not sent before its GPU copies finish,
 * and records a failure in writer->status. If the push has failed, cancels the frame, which still
 * keeps its place in the ring, since the copies that did start may yet write there. */
static void end_device_frame(struct ring_writer *writer)
{
    int status = writer->copier->end_frame(writer);
    writer->status = writer->status ? writer->status : status;
    if (writer->status != 0)
        cancel_frame_header(writer->ring, writer->frame_start);
}

/* Returns how many of `size` bytes fit in the current frame. If that is full it first begins a new
 * one, which may wait for room. Returns 0 after a failure, which is in writer->status. */
static size_t reserve_in_frame(struct ring_writer *writer, size_t size)
{
    if (writer->status == 0 && writer->position == writer->frame_end)
        writer->status = begin_frame(writer);
    return MIN(size, writer->frame_end - writer->position);
}

/* Moves the writer past `size` bytes that it has written. If that fills the frame, ends the frame,
 * moves the ring's head so that it can be sent, and calls the `published` hook. */
static void advance_writer(struct ring_writer *writer, size_t size)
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

/* Points writer->sink at the next few free bytes of the current frame, so that the batch encoder
 * can write small headers straight into the ring. They never include the frame's last byte, so that
 * only advance_writer completes a frame. */
static void expose_room_to_sink(struct ring_writer *writer)
{
    size_t at = writer->position & (writer->ring->size - 1);
    size_t room = MIN(writer->frame_end - writer->position, writer->ring->size - at);
    writer->sink.at = writer->ring->bytes + at;
    writer->sink.room = writer->sink_room = room ? MIN(room - 1, MAX_SINK_ROOM_BYTES) : 0;
}

/* Returns the ring writer that contains `sink`, after advancing its position past the bytes that
 * the batch encoder has written directly into the ring through sink->at. */
static struct ring_writer *account_for_sink_writes(struct sink *sink)
{
    struct ring_writer *writer = CONTAINER_OF(sink, struct ring_writer, sink);
    writer->position += writer->sink_room - sink->room;
    return writer;
}

/* Called by the batch encoder for bytes in host memory: copies them into the ring, across as many
 * frames as they need. A failure is left in writer->status. */
static void write_host_bytes(struct sink *sink, const void *bytes, size_t size)
{
    struct ring_writer *writer = account_for_sink_writes(sink);
    for (size_t done = 0, part; done < size && (part = reserve_in_frame(writer, size - done));
         done += part) {
        write_to_ring(writer->ring, writer->position, (const uint8_t *)bytes + done, part);
        advance_writer(writer, part);
    }
    expose_room_to_sink(writer);
}

/* Called by the batch encoder for a GPU column: starts the copies of its `size` bytes into the
 * ring, across as many frames as they need. A failure is left in writer->status. */
static void write_device_column(struct sink *sink, const struct column *column, size_t size)
{
    struct ring_writer *writer = account_for_sink_writes(sink);
    for (size_t done = 0, part; done < size && (part = reserve_in_frame(writer, size - done));
         done += part) {
        writer->status = writer->copier->copy(writer, column, done, part);
        advance_writer(writer, writer->status == 0 ? part : writer->frame_end - writer->position);
    }
    expose_room_to_sink(writer);
}

int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size)
{
    writer->sink = (struct sink){write_host_bytes, write_device_column};
    writer->status = 0;
    writer->sink_room = 0;
    writer->position = writer->frame_end = atomic_load(&writer->ring->head);
    writer->push_size = writer->unframed = size;
    batch_encode(rows, columns, count, &writer->sink);
    return writer->status;
}
