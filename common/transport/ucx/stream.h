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

/* Piece 0 is the greeting: one byte, and no part of the stream. */
struct piece_header {
    struct nonce ticket;
    uint64_t number;
};

struct ucx_offer {
    uint32_t window_size;
    uint16_t port;
    uint8_t fabric;
    uint8_t large_segments;
};

int sender_dial(const struct link_terms *terms, struct link **out, struct muster_error *error);
int sender_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                struct muster_error *error);
int receiver_offer(const struct link_terms *terms, struct link **out, struct muster_error *error);
int receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error);

#endif
