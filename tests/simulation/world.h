/* The simulated world's clock and its seeded source of chance. The same seed gives the same run. */
#ifndef TESTS_SIMULATION_WORLD_H
#define TESTS_SIMULATION_WORLD_H

#include "common/base/error.h"
#include "tests/support/c/scramble.h"

enum { LEASE_MS = 10000, PATIENT_MS = 1000 * 1000 };

struct world {
    uint64_t seed;
    uint64_t chance;
    int64_t now;
    bool verbose;
    uint64_t trace; /* a hash of every read's socket, size and time */
};

extern struct world world;

/* A number below `bound`. */
uint64_t roll(uint64_t bound);
bool one_in(uint64_t odds);
int world_random_bytes(void *out, size_t size, struct muster_error *error);

/* Prints a line, if one seed is being replayed. */
void world_trace(const char *format, ...) PRINTF_LIKE(1);

/* Says how to replay the run, and exits. */
_Noreturn void world_fail(const char *format, ...) PRINTF_LIKE(1);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : world_fail(__VA_ARGS__))

/* Counts, over all seeds, that the event of this name has happened. `name` is a literal. */
void world_count(const char *name);

/* How often the event of this name has happened. */
uint64_t world_count_of(const char *name);

#endif
