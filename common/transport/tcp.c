/* The tcp transport: the stream goes over a second connection to the aggregator's port. */
#include <poll.h>
#include <stdlib.h>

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
    struct network *network;
    bool sender;

    struct join join;
    size_t join_sent;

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
            .network = params->network,
        };
    return tcp;
}

/* The transport's `forget`: closes the link's socket, and nothing else. */
static void tcp_forget(struct link *link)
{
    struct network *network = tcp_link_of(link)->network;
    if (link->fd >= 0)
        network->close(network, link->fd);
    link->fd = -1;
}

/* The transport's `close`: closes the socket and frees the link. */
static void tcp_close(struct link *link)
{
    tcp_forget(link);
    free(tcp_link_of(link));
}

/* The transport's `offer`: makes the aggregator's end, which gets its socket later, from
 * tcp_adopt. */
static int tcp_offer(const struct link_params *params, struct link **out,
                     struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(params, READ_AHEAD_BYTES);
    if (!tcp)
        return FAIL_MEMORY(error);
    *out = &tcp->link;
    return 0;
}

/* The transport's `dial`: makes the worker's end, and starts a second connection to the
 * aggregator's port. */
static int tcp_dial(const struct link_params *params, struct link **out, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(params, 0);
    if (!tcp)
        return FAIL_MEMORY(error);
    tcp->sender = true;
    tcp->join = (struct join){{MESSAGE_JOIN, 0, sizeof params->ticket}, params->ticket};
    int status = params->network->connect(params->network, params->route, &tcp->link.fd, error);
    if (status != 0) {
        free(tcp);
        return status;
    }
    *out = &tcp->link;
    return 0;
}

/* The transport's `adopt`: gives the aggregator's end the socket on which the worker has shown the
 * ticket, and marks the link as established. */
static void tcp_adopt(struct link *link, int socket)
{
    link->fd = socket;
    link->established = true;
}

/* Writes as many bytes as the socket takes, and gives their count. If that is not all, it adds
 * POLLOUT to the link's `events`, and else removes it. */
static int write_some(struct tcp_link *tcp, const void *bytes, size_t size, size_t *count,
                      struct muster_error *error)
{
    TRY(tcp->network->write(tcp->network, tcp->link.fd, bytes, size, count, error));
    tcp->link.events = *count < size ? POLLIN | POLLOUT : POLLIN;
    return 0;
}

/* The transport's `progress`. On the worker, it sends the rest of the JOIN message, and checks that
 * the aggregator has not hung up. */
static int tcp_progress(struct link *link, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_link_of(link);
    if (!tcp->sender)
        return 0;
    size_t count;
    if (tcp->join_sent < sizeof tcp->join) {
        TRY(write_some(tcp, (const uint8_t *)&tcp->join + tcp->join_sent,
                       sizeof tcp->join - tcp->join_sent, &count, error));
        tcp->join_sent += count;
    }
    /* The aggregator never writes here; reading is how a worker notices that it has hung up. */
    uint8_t byte;
    TRY(tcp->network->read(tcp->network, link->fd, &byte, 1, &count, error));
    return count ? FAIL(error, MUSTER_E_DISCONNECTED, "the data connection was turned away") : 0;
}

/* The transport's `send`: writes as much of the first segment as the socket takes. */
static int tcp_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                    struct muster_error *error)
{
    (void)count;
    TRY(write_some(tcp_link_of(link), segments[0].data, segments[0].size, taken, error));
    link->finished += *taken;
    return 0;
}

/* The transport's `receive`: reads from the socket, through the read-ahead buffer if `size` is
 * small. */
static int tcp_receive(struct link *link, void *bytes, size_t size, size_t *count,
                       struct muster_error *error)
{
    struct tcp_link *tcp = tcp_link_of(link);
    if (tcp->ahead_start == tcp->ahead_end) {
        if (size >= READ_AHEAD_BYTES)
            return tcp->network->read(tcp->network, link->fd, bytes, size, count, error);
        tcp->ahead_start = tcp->ahead_end = 0;
        TRY(tcp->network->read(tcp->network, link->fd, tcp->ahead, READ_AHEAD_BYTES,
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
    .adopt = tcp_adopt,
    .progress = tcp_progress,
    .send = tcp_send,
    .receive = tcp_receive,
    .forget = tcp_forget,
    .close = tcp_close,
};
