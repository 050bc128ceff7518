/* A worker's pushes form one stream of bytes, cut into frames. The ring is the circular buffer that
 * holds the stream from the last acknowledgement to the last push. One thread at a time writes at
 * the head; the client frees at the tail. Positions only grow.
 *
 * Some spans of the stream may lie in a device ring, in GPU memory, instead. Their places here go
 * unused, unless they are copied here for a link that cannot read that GPU. */
#ifndef WORKER_CORE_RING_H
#define WORKER_CORE_RING_H

#include <stdatomic.h>

#include "common/columns/batch.h"
#include "common/transport/transport.h"

/* Several frames' worth, even if every column is on a GPU. */
#define MAX_SPANS ((size_t)4 * MAX_COLUMNS)

/* A range of the stream that lies in GPU memory. */
struct span {
    uint64_t start;
    uint64_t end;
    const struct device_ring *device; /* NULL once it is cancelled, or copied to the host */
    uint64_t frame;                   /* the position of its frame; ring_add_span sets it */
};

struct ring {
    uint8_t *bytes;
    size_t size;           /* a power of two */
    int file;              /* the memfd behind `bytes` */
    _Atomic uint64_t head; /* storing it releases the bytes before it to the client */
    _Atomic uint64_t tail; /* storing it releases the room before it to the writer */

    struct span *spans; /* a queue of MAX_SPANS, in order; NULL until there is a device ring */
    _Atomic uint64_t span_head, span_tail; /* they release as `head` and `tail` do */
    uint64_t cancel_from; /* where the rest of a cancelled push may yet be written, or 0 */
};

/* How many bytes of the ring are free for the writer. */
static inline size_t ring_room(struct ring *ring)
{
    return ring->size - (atomic_load(&ring->head) - atomic_load(&ring->tail));
}

/* How many more byte ranges the ring can record as lying in GPU memory. */
static inline size_t ring_span_room(struct ring *ring)
{
    return MAX_SPANS - (atomic_load(&ring->span_head) - atomic_load(&ring->span_tail));
}

/* Records that a range of the frame being written lies in GPU memory, in a device ring. Only the
 * writer may call it, and ring_span_room must not be 0. */
void ring_add_span(struct ring *ring, struct span span);

/* Lists the contiguous runs of host and GPU memory that hold the stream from `start` towards `end`.
 * Returns how many it filled in, at most `capacity`. */
size_t ring_segments(struct ring *ring, uint64_t start, uint64_t end, struct segment *segments,
                     size_t capacity);

/* Frees the ring's bytes before position `tail` for new pushes to overwrite, and forgets which of
 * them lay in GPU memory. */
void ring_free_to(struct ring *ring, uint64_t tail);

/* The first span that ends after `position`, if its frame begins before `end`; else NULL. `end`
 * must not be past the head. Only the client's thread may call it, and may clear `device`. */
struct span *ring_next_span(struct ring *ring, uint64_t position, uint64_t end);

/* The header of the frame at `position`, which lies between the tail and the head. */
struct frame_header ring_frame_header(const struct ring *ring, uint64_t position);

/* Rewrites the unsent frame at `position`, and the later ones of its push up to `head`, so that the
 * aggregator discards that push, and so that none of them is read from a GPU. */
void ring_cancel_push(struct ring *ring, uint64_t position, uint64_t head);

/* If a push was cancelled before it was wholly written, cancels the frames that it has added since,
 * up to `head`. Call it before any of those is sent. */
void ring_cancel_rest(struct ring *ring, uint64_t head);

struct ring_writer;

/* Copies a push's MUSTER_DEVICE columns, which the CPU cannot read. */
struct device_copier {
    size_t capacity; /* the least size of the ring and the device rings that it uses */
                     /* Waits until it has the resources for one more frame. */
    int (*begin_frame)(struct ring_writer *writer);
    /* Starts to copy `size` bytes, from `offset` in a column's data, to the writer's position. */
    int (*copy)(struct ring_writer *writer, const struct column *column, size_t offset,
                size_t size);
    /* Ensures that the frame is not sent before those copies are complete. */
    int (*end_frame)(struct ring_writer *writer);
};

/* Writes one push into the ring as frames. Fill in the first group of members for ring_push. */
struct ring_writer {
    struct ring *ring;
    /* Returns once ring_room is at least `size`, or fails the push. */
    int (*wait_for_room)(struct ring_writer *writer, size_t size);
    /* Called each time that a frame is complete, and the head has moved. */
    void (*published)(struct ring_writer *writer, uint64_t head);
    uint32_t handle;
    struct device_copier *copier; /* NULL if every column is on the host */

    struct sink sink;
    int status;
    uint64_t position;
    uint64_t frame_start;
    uint64_t frame_end;
    size_t push_size;
    size_t unframed;  /* bytes of the push that are in no frame yet */
    size_t sink_room; /* how much the sink was allowed to write by itself, from `position` on */
};

/* Encodes one push into the ring as frames, waiting for room as needed, and moves the head past
 * each. `size` is the push's batch_size. If it fails, the frames already written are a push that
 * never ends, which the aggregator discards. */
int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size);

#endif
