/* How the stream crosses a UCX link, and the two ends that send and receive it.
 *
 * The stream goes as numbered pieces, each an active message. A large piece goes by rendezvous, and
 * waits at its sender until the window has room. So does every CHECKPOINT_EVERY'th small one. The
 * aggregator takes pieces in order, so a rendezvous that completes is the credit for all before it,
 * and it never holds more than PIECE_SLOTS for a link. */
#ifndef COMMON_TRANSPORT_UCX_STREAM_H
#define COMMON_TRANSPORT_UCX_STREAM_H

#include "common/transport/transport.h"

enum {
    PIECE_SLOTS = 16,
    CHECKPOINT_EVERY = PIECE_SLOTS / 2,
    MAX_EAGER_BYTES = 4096,
    ACTIVE_MESSAGE_ID = 0
};

/* The header of each active message. Piece 0 is the greeting, and no part of the stream. Over RDMA
 * it holds the sender's UCX address, and over TCP one byte. */
struct piece_header {
    struct nonce ticket;
    uint64_t number;
};

/* What the aggregator tells the worker, so that it can connect. Over RDMA, the aggregator's UCX
 * address follows it. */
struct ucx_offer {
    uint32_t window_size;
    uint16_t port;          /* of the UCX listener; 0 over RDMA */
    uint8_t fabric;         /* 1 if the link goes over RDMA, and 0 over TCP */
    uint8_t large_segments; /* 1 if it takes TCP segments larger than UCX's default */
};

/* Makes the worker's end of a UCX link, and starts to connect it. */
int ucx_sender_dial(const struct link_params *params, struct link **out,
                    struct muster_error *error);

/* Starts to send the beginning of the first segment as one UCX active message, and sets `*taken` to
 * its size. That is 0 if too many earlier messages are still unacknowledged. */
int ucx_sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                    struct muster_error *error);

/* Makes the aggregator's end of a UCX data connection, with a registered receive buffer, and
 * records in the link the port and buffer size that the worker must be told. */
int ucx_receiver_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error);

/* Copies up to `size` bytes that have arrived out of the link's receive buffer, and sets `*count`
 * to how many, perhaps 0. It then fetches waiting messages into the room that this frees. */
int ucx_receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                         struct muster_error *error);

#endif
