/* Control messages over a byte stream. */
#ifndef COMMON_WIRE_CHANNEL_H
#define COMMON_WIRE_CHANNEL_H

#include "common/wire/network.h"
#include "common/wire/protocol.h"

struct channel {
    struct stream *stream; /* NULL when closed */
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

/* Starts a channel of control messages on a stream, which it takes over. A message that is larger
 * than `max_message_size` is an error. */
void channel_open(struct channel *channel, struct stream *stream, uint64_t max_message_size);
/* Closes the stream, and drops any bytes that are unread or unsent. */
void channel_close(struct channel *channel);

/* The descriptor of the channel's stream, or -1 if it is closed. */
static inline int channel_descriptor(const struct channel *channel)
{
    return channel->stream ? channel->stream->fd : -1;
}

/* For poll(2): what to wait for in order to receive, and to send what is queued. */
short channel_events(const struct channel *channel);

/* Takes the next message, reading from the stream if need be. It does not block: `out->type` is 0
 * if no whole message has arrived. */
int channel_receive(struct channel *channel, struct message *out, struct muster_error *error);

/* Starts to queue a message of that type, and returns the encoder to write its body with. `request`
 * is the id that pairs a request with its reply, or 0. channel_end completes the message. */
struct codec channel_begin(struct channel *channel, uint32_t type, uint32_t request);
/* Completes the message that channel_begin started, by filling in its size and padding it. */
void channel_end(struct channel *channel);

/* Queues a message of that type, whose body is already encoded. `request` is the id that pairs a
 * request with its reply, or 0. */
void channel_post(struct channel *channel, uint32_t type, uint32_t request, const void *body,
                  size_t size);

/* Queues a message of that type that carries the error's code and text. `request` is the id of the
 * request that failed, or 0. `subject` is the dataset's handle in MESSAGE_REFUSED, and the
 * protocol's number in MESSAGE_FATAL. */
void channel_post_failure(struct channel *channel, uint32_t type, uint32_t request,
                          uint32_t subject, const struct muster_error *error);

/* Writes as much of the queued messages as the stream takes. */
int channel_flush(struct channel *channel, struct muster_error *error);
/* Writes as much of the first `size` queued bytes as the stream takes. */
int channel_flush_first(struct channel *channel, size_t size, struct muster_error *error);

/* How many bytes are queued and not yet written. */
static inline size_t channel_backlog(const struct channel *channel)
{
    return channel->outbox.size - channel->outbox_sent;
}

/* Fails if decoding the message's body failed, or left bytes over. Call it after decoding. */
int message_check(struct message *message, struct muster_error *error);

#endif
