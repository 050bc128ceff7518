/* The ring holds the stream from the last acknowledgement to the last push. One thread at a time
 * writes at the head; the client frees at the tail. Positions only grow. */
#ifndef WORKER_CORE_RING_H
#define WORKER_CORE_RING_H

#include <stdatomic.h>

#include "common/batch.h"

struct ring {
    uint8_t *bytes;
    size_t size; /* a power of two */
    int file;
    _Atomic uint64_t head; /* storing it releases the bytes before it to the client */
    _Atomic uint64_t tail; /* storing it releases the room before it to the writer */
};

static inline size_t ring_room(struct ring *ring)
{
    return ring->size - (atomic_load(&ring->head) - atomic_load(&ring->tail));
}

/* Writes one push into the ring as frames. Fill in the first four members and call ring_push. */
struct ring_writer {
    struct ring *ring;
    /* Returns once ring_room is at least `size`, or fails the push. */
    int (*wait_for_room)(struct ring_writer *writer, size_t size);
    /* The head has moved. */
    void (*published)(struct ring_writer *writer, uint64_t head);
    uint32_t handle;

    struct sink sink;
    int status;
    uint64_t position;
    uint64_t frame_end;
    size_t push_size;
    size_t unframed;
};

/* `size` is the batch's batch_size. If a wait fails, the frames already written are a push that
 * never ends, which the aggregator discards. */
int ring_push(struct ring_writer *writer, int64_t rows, const struct column *columns, size_t count,
              size_t size);

#endif
