/* Byte streams, behind a table so that the protocol code does no I/O of its own. */
#ifndef COMMON_WIRE_NETWORK_H
#define COMMON_WIRE_NETWORK_H

#include <stdbool.h>

#include "common/base/error.h"

struct token;

/* One end of a connection. One thread at a time uses it, and it may pass between threads.
 * Nothing blocks: a read or write that cannot proceed succeeds with a count of 0. */
struct stream {
    const struct stream_operations *operations;
    int fd; /* for poll(2) and for its addresses; never to be read or written */
    /* The token that both ends have proved they hold. It is set before any byte can be read. */
    const struct token *token;
};

struct stream_operations {
    /* The end of the stream is an error. A stream may hold bytes that poll(2) does not see, so
     * wait for input only after a count of 0. */
    int (*read)(struct stream *stream, void *bytes, size_t size, size_t *count,
                struct muster_error *error);

    /* Bytes that are counted have reached the kernel. The peer may get some that are not counted
     * yet, so the next write must go on with the same bytes, from any address and of any size. */
    int (*write)(struct stream *stream, const void *bytes, size_t size, size_t *count,
                 struct muster_error *error);

    /* Optional. What to poll(2) for, if the caller has the `wanted` events in mind. */
    short (*events)(const struct stream *stream, short wanted);

    /* Closes the descriptor and frees the stream. It sends nothing. */
    void (*close)(struct stream *stream);
};

/* What to poll(2) the stream's descriptor for, in order to read (POLLIN) or write (POLLOUT). */
static inline short stream_events(const struct stream *stream, short wanted)
{
    if (!stream->operations->events)
        return wanted;
    return stream->operations->events(stream, wanted);
}

/* Closes and frees a stream, which may be NULL. */
static inline void stream_close(struct stream *stream)
{
    if (stream)
        stream->operations->close(stream);
}

/* Whether a read or write failed because one end will not have the other, so that connecting again
 * would not help. Such a stream may still be read and written, to let the peer learn of it: what
 * passes is dropped. */
static inline bool is_refusal(int status)
{
    return status == MUSTER_E_DENIED || status == MUSTER_E_UNSUPPORTED ||
           status == MUSTER_E_PROTOCOL;
}

/* A client's way to its aggregator. */
struct network {
    /* Starts a connection that `token` secures. `route` picks among the aggregator's addresses,
     * modulo their number. A failure may not show until the first read or write. */
    int (*connect)(struct network *network, uint32_t route, const struct token *token,
                   struct stream **out, struct muster_error *error);
};

#endif
