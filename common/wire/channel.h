/* Control messages over a byte stream. */
#ifndef COMMON_WIRE_CHANNEL_H
#define COMMON_WIRE_CHANNEL_H

#include "common/wire/network.h"
#include "common/wire/protocol.h"

struct channel {
    struct network *network;
    int socket; /* -1 when closed */
    uint64_t max_message_size;
    uint64_t bytes_read; /* any byte is a sign of life, even in the middle of a message */
    struct buffer inbox;
    size_t inbox_taken;
    struct buffer outbox;
    size_t outbox_sent;
    size_t draft; /* where the message being written begins */
};

struct message {
    uint32_t type; /* 0 if there is none yet */
    uint32_t request;
    struct codec body; /* valid until the next channel_receive */
};

/* Takes over the socket. A message that is larger than `max_message_size` is an error. */
void channel_open(struct channel *channel, struct network *network, int socket,
                  uint64_t max_message_size);
void channel_close(struct channel *channel);

/* Takes the next message, reading from the socket if need be. */
int channel_receive(struct channel *channel, struct message *out, struct muster_error *error);

/* Queues a message: write its body to the codec, then call channel_end. */
struct codec channel_begin(struct channel *channel, uint32_t type, uint32_t request);
void channel_end(struct channel *channel);

/* Queues a message whose body is already encoded. */
void channel_post(struct channel *channel, uint32_t type, uint32_t request, const void *body,
                  size_t size);

/* Queues a message whose body is a struct failure. */
void channel_post_failure(struct channel *channel, uint32_t type, uint32_t request,
                          uint32_t subject, const struct muster_error *error);

/* Writes as much of the queue as the socket takes: of all of it, or of its first `size` bytes. */
int channel_flush(struct channel *channel, struct muster_error *error);
int channel_flush_first(struct channel *channel, size_t size, struct muster_error *error);

/* How many bytes are queued and not yet written. */
static inline size_t channel_backlog(const struct channel *channel)
{
    return channel->outbox.size - channel->outbox_sent;
}

/* Call after reading a message's body. Fails if that failed, or left bytes over. */
int message_check(struct message *message, struct muster_error *error);

#endif
