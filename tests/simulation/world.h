/* A simulated world for the protocol cores: a clock, a seeded source of chance, and sockets that
 * delay, fragment and break. The same seed gives the same run. */
#ifndef TESTS_SIMULATION_WORLD_H
#define TESTS_SIMULATION_WORLD_H

#include "common/transport/transport.h"
#include "tests/support/c/scramble.h"

enum { LEASE_MS = 10000 };

struct world {
    uint64_t seed;
    uint64_t chance;
    int64_t now;
    int acting_rank; /* owns the sockets that are made while it runs */
    bool verbose;
    uint64_t trace; /* a hash of every read's socket, size and time */
};

extern struct world world;

/* A number below `bound`. */
uint64_t roll(uint64_t bound);
bool one_in(uint64_t odds);
int world_random_bytes(void *out, size_t size, struct muster_error *error);

void world_trace(const char *format, ...) PRINTF_LIKE(1);

/* Says how to replay the run, and exits. */
_Noreturn void world_fail(const char *format, ...) PRINTF_LIKE(1);

#define CHECK(condition, ...) ((condition) ? (void)0 : world_fail(__VA_ARGS__))

/* network.c */

extern struct network simulated_network;

enum fault {
    FAULT_RESET,     /* both ends are told */
    FAULT_ONE_SIDED, /* one end is told, and the other hears nothing more */
    FAULT_SILENCE,   /* neither is told */
};

void network_start(void);
void network_stop(void);

/* Makes a connected pair, and returns one end. The other is `end ^ 1`. */
int network_pair(int owner);

int network_owner(int socket);

/* The aggregator's end of a new connection, or -1. */
int network_accept(void);

bool network_is_ready(int socket, short events);

/* Lets the bytes arrive that are due. Returns when more will be. */
int64_t network_deliver(void);

/* Breaks one of the rank's connections, if it has any. */
void network_break_one(int rank, enum fault fault);

/* As when the rank's process is killed, or its host. */
void network_kill(int rank, enum fault fault);

/* window.c: a transport whose receiver reads the ring late, as `local` and a NIC do. */

extern const struct transport window_transport;

#endif
