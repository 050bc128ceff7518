/* The stream over a second connection to the control port. The kernel's buffer is the window. */
#include <poll.h>
#include <stdlib.h>

#include "common/transport/transport.h"

/* Small frames are read many at a time. Large ones go straight to their place. */
#define READ_AHEAD_BYTES (32 * KIB)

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

static struct tcp_link *tcp_of(struct link *link)
{
    return CONTAINER_OF(link, struct tcp_link, link);
}

static struct tcp_link *tcp_new(const struct link_terms *terms, size_t read_ahead)
{
    struct tcp_link *tcp = malloc(sizeof *tcp + read_ahead);
    if (tcp)
        *tcp = (struct tcp_link){
            .link = {&tcp_transport, .fd = -1, .events = POLLIN, .finished = terms->position},
            .network = terms->network,
        };
    return tcp;
}

static void tcp_forget(struct link *link)
{
    struct network *network = tcp_of(link)->network;
    if (link->fd >= 0)
        network->close(network, link->fd);
    link->fd = -1;
}

static void tcp_close(struct link *link)
{
    tcp_forget(link);
    free(tcp_of(link));
}

static int tcp_offer(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(terms, READ_AHEAD_BYTES);
    if (!tcp)
        return FAIL_MEMORY(error);
    *out = &tcp->link;
    return 0;
}

static int tcp_dial(const struct link_terms *terms, struct link **out, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_new(terms, 0);
    if (!tcp)
        return FAIL_MEMORY(error);
    tcp->sender = true;
    tcp->join = (struct join){{MESSAGE_JOIN, 0, sizeof terms->ticket}, terms->ticket};
    int status = terms->network->connect(terms->network, terms->route, &tcp->link.fd, error);
    if (status != 0) {
        free(tcp);
        return status;
    }
    *out = &tcp->link;
    return 0;
}

static void tcp_adopt(struct link *link, int socket)
{
    link->fd = socket;
    link->established = true;
}

static int write_some(struct tcp_link *tcp, const void *bytes, size_t size, size_t *count,
                      struct muster_error *error)
{
    TRY(tcp->network->write(tcp->network, tcp->link.fd, bytes, size, count, error));
    tcp->link.events = *count < size ? POLLIN | POLLOUT : POLLIN;
    return 0;
}

static int tcp_progress(struct link *link, struct muster_error *error)
{
    struct tcp_link *tcp = tcp_of(link);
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

static int tcp_send(struct link *link, const struct segment *segments, size_t count, size_t *taken,
                    struct muster_error *error)
{
    (void)count;
    TRY(write_some(tcp_of(link), segments[0].data, segments[0].size, taken, error));
    link->finished += *taken;
    return 0;
}

static int tcp_receive(struct link *link, void *bytes, size_t size, size_t *count,
                       struct muster_error *error)
{
    struct tcp_link *tcp = tcp_of(link);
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
