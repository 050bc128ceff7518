#include "common/wire/channel.h"

#include <inttypes.h>
#include <poll.h>

#define READ_BYTES (4 * KIB)
/* A buffer that a large message has grown past this is not kept, so idle peers stay cheap. */
#define KEPT_BYTES (64 * KIB)

void channel_open(struct channel *channel, struct stream *stream, uint64_t max_message_size)
{
    *channel = (struct channel){.stream = stream, .max_message_size = max_message_size};
}

void channel_close(struct channel *channel)
{
    stream_close(channel->stream);
    buffer_free(&channel->inbox);
    buffer_free(&channel->outbox);
    *channel = (struct channel){0};
}

short channel_events(const struct channel *channel)
{
    if (!channel->stream)
        return 0;
    return stream_events(channel->stream, channel_backlog(channel) ? POLLIN | POLLOUT : POLLIN);
}

/* Removes the `*used` bytes at the buffer's front once they are at least half of it, and lowers
 * `*used` to match. It works in units of 8, so that the rest stays aligned. A large buffer that
 * becomes empty is freed. */
static void drop_used_bytes(struct buffer *buffer, size_t *used)
{
    size_t dropped = *used & ~(size_t)7;
    if (dropped == 0 || dropped < buffer->size - dropped)
        return;
    memmove(buffer->data, buffer->data + dropped, buffer->size - dropped);
    buffer->size -= dropped;
    *used -= dropped;
    if (buffer->size == 0 && buffer->capacity > KEPT_BYTES)
        buffer_free(buffer);
}

/* If the channel has received a whole message, consumes it into `out` and sets `*lacking` to 0.
 * Otherwise sets `*lacking` to how many more bytes are needed. Fails if the header is malformed. */
static int parse_next_message(struct channel *channel, struct message *out, size_t *lacking,
                              struct muster_error *error)
{
    struct message_header header;
    size_t held = channel->inbox.size - channel->inbox_taken;
    if (held < sizeof header) {
        *lacking = sizeof header - held;
        return 0;
    }
    const uint8_t *start = channel->inbox.data + channel->inbox_taken;
    memcpy(&header, start, sizeof header);
    if (header.type == 0 || header.size > channel->max_message_size)
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "malformed message: type %u with %" PRIu64 " bytes, where the limit is %" PRIu64
                    "; the peer may not be Muster",
                    header.type, header.size, channel->max_message_size);
    size_t whole = sizeof header + align8(header.size);
    *lacking = whole - MIN(held, whole);
    if (*lacking == 0) {
        *out = (struct message){header.type, header.request,
                                codec_reader(start + sizeof header, header.size)};
        channel->inbox_taken += whole;
    }
    return 0;
}

int channel_receive(struct channel *channel, struct message *out, struct muster_error *error)
{
    *out = (struct message){0};
    for (;;) {
        size_t lacking;
        TRY(parse_next_message(channel, out, &lacking, error));
        if (lacking == 0)
            return 0;
        drop_used_bytes(&channel->inbox, &channel->inbox_taken);
        /* Room follows the bytes that have come, not the size that a header claims. */
        size_t wanted = MAX(READ_BYTES, MIN(lacking, channel->inbox.size + MIB));
        void *room = buffer_reserve(&channel->inbox, wanted);
        if (!room)
            return FAIL_MEMORY(error);
        size_t count;
        TRY(channel->stream->operations->read(channel->stream, room, wanted, &count, error));
        if (count == 0)
            return 0;
        channel->inbox.size += count;
        channel->bytes_read += count;
    }
}

struct codec channel_begin(struct channel *channel, uint32_t type, uint32_t request)
{
    struct message_header header = {type, request, 0};
    channel->draft = channel->outbox.size;
    buffer_append(&channel->outbox, &header, sizeof header);
    return codec_writer(&channel->outbox);
}

void channel_end(struct channel *channel)
{
    struct buffer *outbox = &channel->outbox;
    if (outbox->failed)
        return;
    struct message_header *header = (struct message_header *)(outbox->data + channel->draft);
    header->size = outbox->size - channel->draft - sizeof *header;
    buffer_append_zeros(outbox, align8(outbox->size) - outbox->size);
}

void channel_post(struct channel *channel, uint32_t type, uint32_t request, const void *body,
                  size_t size)
{
    channel_begin(channel, type, request);
    buffer_append(&channel->outbox, body, size);
    channel_end(channel);
}

void channel_post_failure(struct channel *channel, uint32_t type, uint32_t request,
                          uint32_t subject, const struct muster_error *error)
{
    struct codec body = channel_begin(channel, type, request);
    failure_codec(&body, &(struct failure){error->code, subject, error->message});
    channel_end(channel);
}

int channel_flush_first(struct channel *channel, size_t size, struct muster_error *error)
{
    if (channel->outbox.failed)
        return FAIL_MEMORY(error);
    size_t end = channel->outbox_sent + size;
    for (size_t count = 1; count && channel->outbox_sent < end; channel->outbox_sent += count)
        TRY(channel->stream->operations->write(channel->stream,
                                               channel->outbox.data + channel->outbox_sent,
                                               end - channel->outbox_sent, &count, error));
    drop_used_bytes(&channel->outbox, &channel->outbox_sent);
    return 0;
}

int channel_flush(struct channel *channel, struct muster_error *error)
{
    return channel_flush_first(channel, channel_backlog(channel), error);
}

int message_check(struct message *message, struct muster_error *error)
{
    message->body.failed |= message->body.at != message->body.size;
    TRY(codec_check_memory(&message->body, error));
    if (message->body.failed)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed message of type %u", message->type);
    return 0;
}
