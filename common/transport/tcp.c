/* The tcp transport: the stream goes over a second connection to the aggregator's port. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/transport.h"

/* Small frames are read many at a time. Large ones go straight to their place. */
#define READ_AHEAD_BYTES (32 * KIB)

/* The first message on the data connection, which says what link it belongs to. */
struct join {
    struct message_header header;
    struct nonce ticket;
};

struct tcp_link {
    struct link link;
    struct stream *stream; /* NULL until there is a connection */
    bool sender;

    struct join join;
    size_t join_unsent; /* the count of its last bytes; 0 until there is a ticket */

    size_t ahead_start;
    size_t ahead_end;
    uint8_t ahead[];
};

/* The tcp_link that embeds this link. */
static struct tcp_link *tcp_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct tcp_link, link);
}

/* Allocates a link with no socket yet, and a read buffer of `read_ahead` bytes. Returns NULL if
 * there is no memory. */
static struct tcp_link *tcp_new(const struct link_params *params, size_t read_ahead)
{
    struct tcp_link *tcp = malloc(sizeof *tcp + read_ahead);
    if (tcp)
        *tcp = (struct tcp_link){
            .link = {&tcp_transport, .fd = -1, .events = POLLIN, .finished = params->position},
        };
    return tcp;
}

/* Closes the link's socket and touches nothing else, as a forked child must. */
static void tcp_forget(struct link *link)
{
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
}

/* Closes a TCP data connection's socket, and frees the link. */
static void tcp_close(struct link *link)
{
    stream_close(tcp_link_of(link)->stream);
    free(tcp_link_of(link));
}

/* Makes the aggregator's end of a TCP data connection. It has no socket until the worker
 * connects. */
static int tcp_offer(const struct link_params *params, struct link **out,
                     struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(params, READ_AHEAD_BYTES);
    if (!tcp)
        return FAIL_MEMORY(error);
    *out = &tcp->link;
    return 0;
}

/* Makes the worker's end of a TCP data connection, and starts to connect it to the same port of the
 * aggregator as the control connection. */
static int tcp_dial(const struct link_params *params, struct link **out, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(params, 0);
    if (!tcp)
        return FAIL_MEMORY(error);
    tcp->sender = true;
    int status = params->network->connect(params->network, params->route, params->token,
                                          &tcp->stream, error);
    if (status != 0) {
        free(tcp);
        return status;
    }
    tcp->link.fd = tcp->stream->fd;
    tcp->link.events = stream_events(tcp->stream, POLLIN | POLLOUT);
    *out = &tcp->link;
    return 0;
}

/* On the worker: queues the message that shows the ticket, for tcp_progress to send. */
static void tcp_join(struct link *link, const struct nonce *ticket, uint64_t position)
{
    struct tcp_link *tcp = tcp_link_of(link);
    tcp->join = (struct join){{MESSAGE_JOIN, 0, sizeof *ticket}, *ticket};
    tcp->join_unsent = sizeof tcp->join;
    link->finished = position;
}

/* Gives the aggregator's end of a TCP data connection its stream, on which the worker has already
 * proved who it is, and marks the link as established. */
static void tcp_adopt(struct link *link, struct stream *stream)
{
    tcp_link_of(link)->stream = stream;
    link->fd = stream->fd;
    link->established = true;
}

/* Writes as many bytes as the link's socket takes, and gives their count. The link then asks to be
 * polled for POLLOUT only if some were left. */
static int write_some(struct tcp_link *tcp, const void *bytes, size_t size, size_t *count,
                      struct muster_error *error)
{
    TRY(tcp->stream->operations->write(tcp->stream, bytes, size, count, error));
    tcp->link.events = stream_events(tcp->stream, *count < size ? POLLIN | POLLOUT : POLLIN);
    return 0;
}

/* On the worker: sends what is left of the message that identifies this data connection, and fails
 * if the aggregator has hung up. Does nothing on the aggregator. */
static int tcp_progress(struct link *link, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_link_of(link);
    if (!tcp->sender)
        return 0;
    size_t count;
    /* The aggregator sends no data here. Reading drives the handshake, and notices a hang-up. */
    uint8_t byte;
    TRY(tcp->stream->operations->read(tcp->stream, &byte, 1, &count, error));
    if (count)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the data connection was turned away");
    if (!tcp->join.header.type) {
        link->events = stream_events(tcp->stream, POLLIN);
    } else if (tcp->join_unsent) {
        TRY(write_some(tcp, (const uint8_t *)(&tcp->join + 1) - tcp->join_unsent, tcp->join_unsent,
                       &count, error));
        tcp->join_unsent -= count;
    }
    return 0;
}

/* Writes as much of the first segment as the socket takes without blocking, and sets `*taken` to
 * that many bytes. */
static int tcp_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                    struct muster_error *error)
{
    (void)count;
    TRY(write_some(tcp_link_of(link), segments[0].data, segments[0].size, taken, error));
    link->finished += *taken;
    return 0;
}

/* Reads up to `size` bytes from the link's socket without blocking, and sets `*count` to how many,
 * perhaps 0. Small reads go through a read-ahead buffer. */
static int tcp_receive(struct link *link, void *bytes, size_t size, size_t *count,
                       struct muster_error *error)
{
    struct tcp_link *tcp = tcp_link_of(link);
    if (tcp->ahead_start == tcp->ahead_end) {
        if (size >= READ_AHEAD_BYTES)
            return tcp->stream->operations->read(tcp->stream, bytes, size, count, error);
        tcp->ahead_start = tcp->ahead_end = 0;
        TRY(tcp->stream->operations->read(tcp->stream, tcp->ahead, READ_AHEAD_BYTES,
                                          &tcp->ahead_end, error));
    }
    *count = MIN(size, tcp->ahead_end - tcp->ahead_start);
    memcpy(bytes, tcp->ahead + tcp->ahead_start, *count);
    tcp->ahead_start += *count;
    return 0;
}

const struct transport tcp_transport = {
    .name = "tcp",
    .offer = tcp_offer,
    .dial = tcp_dial,
    .join = tcp_join,
    .adopt = tcp_adopt,
    .progress = tcp_progress,
    .send = tcp_send,
    .receive = tcp_receive,
    .forget = tcp_forget,
    .close = tcp_close,
};
