/* Commits cross a simulated socket, and the receiver then reads the sender's ring where it lies.
 * So a worker that reuses its ring too early corrupts rows, as it would on a real NIC. */
#include "tests/simulation/window.h"

#include <poll.h>
#include <stdlib.h>

#include "tests/simulation/rails.h"

struct window_link *window_new(const struct link_params *params)
{
    struct window_link *window = malloc(sizeof *window);
    REQUIRE(window, "out of memory");
    *window = (struct window_link){
        .link = {&window_transport, .fd = -1, .events = POLLIN},
        .commit = {params->ring, params->ring_size},
    };
    return window;
}

/* Gives one end of a link its socket, and the position of its first byte. */
static void begin_at(struct window_link *window, int socket, uint64_t position)
{
    window->link.fd = socket;
    window->link.finished = window->commit.position = window->consumed = position;
    channel_open(&window->channel, network_stream(socket), sizeof(struct commit));
}

static int window_offer(const struct link_params *params, struct link **out,
                        struct muster_error *error)
{
    (void)error;
    int socket = network_pair(network_owner(params->control));
    struct window_link *window = window_new(params);
    begin_at(window, socket ^ 1, params->position);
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

int window_connect(struct link *link, const struct link_params *params, struct muster_error *error)
{
    (void)error;
    struct window_link *window = window_of(link);
    begin_at(window, *(const int *)params->offer, params->position);
    channel_post(&window->channel, 1, 0, &window->commit, sizeof window->commit);
    return 0;
}

static int window_dial(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    *out = &window_new(params)->link;
    return window_connect(*out, params, error);
}

static int window_progress(struct link *link, struct muster_error *error)
{
    struct window_link *window = window_of(link);
    for (;;) {
        struct message message;
        TRY(channel_receive(&window->channel, &message, error));
        if (!message.type)
            return flush(window, error);
        link->path_unproved = false;
        if (message.body.size)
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

const struct transport window_transport = {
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
    if (strcmp(name, "verbs") == 0)
        *out = fabric_transport();
    return strcmp(name, (*out)->name) == 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "absent");
}
