/* Commits cross a simulated socket, and the receiver then reads the sender's ring where it lies.
 * So a worker that reuses its ring too early corrupts rows, as it would on a real NIC. */
#include <poll.h>
#include <stdlib.h>

#include "tests/simulation/network.h"

struct commit {
    const uint8_t *ring;
    size_t ring_size;
    uint64_t position;
};

struct window_link {
    struct link link;
    struct channel channel;
    int other_end;
    struct commit commit;
    uint64_t consumed;
};

static const struct transport window_transport;

static struct window_link *window_of(struct link *link)
{
    return CONTAINER_OF(link, struct window_link, link);
}

static struct window_link *window_new(const struct link_params *params, int socket)
{
    struct window_link *window = malloc(sizeof *window);
    REQUIRE(window, "out of memory");
    *window = (struct window_link){
        .link = {&window_transport, .fd = socket, .events = POLLIN, .finished = params->position},
        .commit = {params->ring, params->ring_size, params->position},
        .consumed = params->position,
    };
    channel_open(&window->channel, network_stream(socket), sizeof(struct commit));
    return window;
}

static int window_offer(const struct link_params *params, struct link **out,
                        struct muster_error *error)
{
    (void)error;
    int socket = network_pair(network_owner(params->control));
    struct window_link *window = window_new(params, socket ^ 1);
    window->other_end = socket;
    window->link.offer = &window->other_end;
    window->link.offer_size = sizeof window->other_end;
    *out = &window->link;
    return 0;
}

static int flush(struct window_link *window, struct muster_error *error)
{
    TRY(channel_flush(&window->channel, error));
    window->link.events = channel_backlog(&window->channel) ? POLLIN | POLLOUT : POLLIN;
    return 0;
}

static int window_dial(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    (void)error;
    struct window_link *window = window_new(params, *(const int *)params->offer);
    channel_post(&window->channel, 1, 0, &window->commit, sizeof window->commit);
    *out = &window->link;
    return 0;
}

static int window_progress(struct link *link, struct muster_error *error)
{
    struct window_link *window = window_of(link);
    for (;;) {
        struct message message;
        TRY(channel_receive(&window->channel, &message, error));
        if (!message.type)
            return flush(window, error);
        CODEC_VALUE(&message.body, window->commit);
        link->established = true;
    }
}

static int window_send(struct link *link, const struct segment *segments, size_t count,
                       size_t *taken, struct muster_error *error)
{
    (void)count;
    struct window_link *window = window_of(link);
    *taken = one_in(3) ? 1 + roll(segments[0].size) : segments[0].size;
    link->finished = window->commit.position += *taken;
    channel_post(&window->channel, 1, 0, &window->commit, sizeof window->commit);
    return flush(window, error);
}

static int window_receive(struct link *link, void *bytes, size_t size, size_t *count,
                          struct muster_error *error)
{
    (void)error;
    struct window_link *window = window_of(link);
    *count = MIN(size, window->commit.position - window->consumed);
    circular_read(bytes, window->commit.ring, window->commit.ring_size, window->consumed, *count);
    window->consumed += *count;
    return 0;
}

static void window_close(struct link *link)
{
    channel_close(&window_of(link)->channel);
    free(window_of(link));
}

static const struct transport window_transport = {
    .name = "window",
    .offer = window_offer,
    .dial = window_dial,
    .progress = window_progress,
    .send = window_send,
    .receive = window_receive,
    .close = window_close,
};

int find_transport(const char *name, const struct transport **out, struct muster_error *error)
{
    *out = strcmp(name, "tcp") == 0 ? &tcp_transport : &window_transport;
    return strcmp(name, (*out)->name) == 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "absent");
}
