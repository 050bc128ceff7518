#include "tests/simulation/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct world world;

uint64_t roll(uint64_t bound)
{
    return scramble(world.chance++) % bound;
}

bool one_in(uint64_t odds)
{
    return roll(odds) == 0;
}

int world_random_bytes(void *out, size_t size, struct muster_error *error)
{
    (void)error;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = (uint8_t)roll(256);
    return 0;
}

static void print_line(const char *format, va_list arguments)
{
    fprintf(stderr, "[seed %" PRIu64 ", %" PRId64 " ms] ", world.seed, world.now);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void world_trace(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (world.verbose)
        print_line(format, arguments);
    va_end(arguments);
}

void world_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Replay it with: simulate --seed %" PRIu64 "\n", world.seed);
    _exit(1);
}

static struct event_count {
    const char *name;
    uint64_t count;
} counts[128];

/* The entry of that name, or else the first unused one. */
static struct event_count *find_count(const char *name)
{
    struct event_count *entry = counts;
    while (entry->name && strcmp(entry->name, name) != 0)
        entry++;
    REQUIRE(entry < counts + COUNT_OF(counts) - 1, "too many kinds of event are counted");
    return entry;
}

void world_count(const char *name)
{
    struct event_count *entry = find_count(name);
    *entry = (struct event_count){name, entry->count + 1};
}

uint64_t world_count_of(const char *name)
{
    return find_count(name)->count;
}
