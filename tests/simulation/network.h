/* Simulated sockets, which delay and fragment bytes, and can be broken. Each connection belongs to
 * the process that made it, known here by its number. */
#ifndef TESTS_SIMULATION_NETWORK_H
#define TESTS_SIMULATION_NETWORK_H

#include "common/transport/transport.h"
#include "common/wire/channel.h"
#include "tests/simulation/world.h"

extern struct network simulated_network;

enum fault {
    FAULT_RESET,     /* both ends are told */
    FAULT_ONE_SIDED, /* one end is told, and the other hears nothing more */
    FAULT_SILENCE,   /* neither is told */
};

void network_start(uint64_t max_delay_ms);
void network_stop(void);

/* Says which process owns the connections that are made from now on. */
void network_set_caller(int process);

/* Makes a connected pair, and returns one end. The other is `end ^ 1`. */
int network_pair(int process);

int network_owner(int socket);

/* The stream of one end. Its token is the one with which the connection was made. */
struct stream *network_stream(int socket);

/* The aggregator's end of a new connection, or -1. */
int network_accept(void);

/* Whether poll(2) would return for a control connection, or for its link, which may be NULL. */
bool network_is_ready(const struct channel *channel, short events, const struct link *link);

/* Lets the bytes arrive that are due. Returns when more will be, or NEVER if none are in flight. */
int64_t network_deliver(void);

/* Breaks the connection of which that is either end. */
void network_break(int socket, enum fault fault);

/* Breaks one of the process's connections, if it has any. */
void network_break_one(int process, enum fault fault);

/* Breaks all of them, as when the process or its host is killed. */
void network_break_all(int process, enum fault fault);

/* window.c: finds "tcp"; "window", whose receiver reads the ring late, as `local` does; and the
 * "verbs" of rails.h. */
transport_finder find_transport;

#endif
