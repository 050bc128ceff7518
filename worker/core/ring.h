/* The ring holds the stream from the last acknowledgement to the last push. One thread at a time
 * writes at the head; the client frees at the tail. Positions only grow.
 *
 * Some spans of the stream may lie in a device ring instead. Their places here go unused. */
#ifndef WORKER_CORE_RING_H
#define WORKER_CORE_RING_H

#include <stdatomic.h>

#include "common/columns/batch.h"
#include "common/transport/transport.h"

/* Several frames' worth, even if every column is on a GPU. */
#define MAX_SPANS ((size_t)4 * MAX_COLUMNS)

struct span {
    uint64_t start;
    uint64_t end;
    const struct device_ring *device; /* NULL once its frame is void */
};

struct ring {
    uint8_t *bytes;
    size_t size; /* a power of two */
    int file;
    _Atomic uint64_t head; /* storing it releases the bytes before it to the client */
    _Atomic uint64_t tail; /* storing it releases the room before it to the writer */

    struct span *spans; /* a queue of MAX_SPANS, in order; NULL until there is a device ring */
    _Atomic uint64_t span_head, span_tail; /* they release as `head` and `tail` do */
};

static inline size_t ring_room(struct ring *ring)
{
    return ring->size - (atomic_load(&ring->head) - atomic_load(&ring->tail));
}

static inline size_t ring_span_room(struct ring *ring)
{
    return MAX_SPANS - (atomic_load(&ring->span_head) - atomic_load(&ring->span_tail));
}

/* For the writer: says that these bytes of the frame that it is writing lie in a device ring. */
void ring_add_span(struct ring *ring, struct span span);

/* Says where the stream lies from `start` towards `end`. Returns how many segments it filled. */
size_t ring_segments(struct ring *ring, uint64_t start, uint64_t end, struct segment *segments,
                     size_t capacity);

/* Moves the tail. */
void ring_free_to(struct ring *ring, uint64_t tail);

/* Makes an unsent frame one that the aggregator passes over, along with the push that it is part
 * of. The later frames of that push have to be made void too. */
void ring_void_frame(struct ring *ring, uint64_t position);

struct ring_writer;

/* What a push needs if it has MUSTER_DEVICE columns. */
struct device_copier {
    size_t capacity; /* the least size of the ring and the device rings that it uses */
    int (*begin_frame)(struct ring_writer *writer);
    /* Starts to copy `size` bytes, from `offset` in a column's data, to the writer's position. */
    int (*copy)(struct ring_writer *writer, const struct column *column, size_t offset,
                size_t size);
    /* Sees to it that the frame is not sent before those copies are complete. */
    int (*end_frame)(struct ring_writer *writer);
};

/* Writes one push into the ring as frames. Fill in the first group of members for ring_push. */
struct ring_writer {
    struct ring *ring;
    /* Returns once ring_room is at least `size`, or fails the push. */
    int (*wait_for_room)(struct ring_writer *writer, size_t size);
    /* The head has moved. */
    void (*published)(struct ring_writer *writer, uint64_t head);
    uint32_t handle;
    struct device_copier *copier; /* NULL if every column is on the host */

    struct sink sink;
    int status;
    uint64_t position;
    uint64_t frame_start;
    uint64_t frame_end;
    size_t push_size;
    size_t unframed;
    size_t lent; /* to the sink, from `position` on */
};

/* `size` is the batch's batch_size. If it fails, the frames already written are a push that
 * never ends, which the aggregator discards. */
int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size);

#endif
