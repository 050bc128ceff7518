/* The links of the "window" transport, on which rails.c builds the simulator's "verbs". */
#ifndef TESTS_SIMULATION_WINDOW_H
#define TESTS_SIMULATION_WINDOW_H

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
    int own_port; /* for rails.c */
};

extern const struct transport window_transport;

static inline struct window_link *window_of(struct link *link)
{
    return CONTAINER_OF(link, struct window_link, link);
}

/* Makes either end of a link, with no socket yet. */
struct window_link *window_new(const struct link_params *params);

/* Connects the worker's end to the offer, and queues its first commit. */
int window_connect(struct link *link, const struct link_params *params, struct muster_error *error);

#endif
