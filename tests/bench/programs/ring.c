/* The least that moving bytes through shared rings can cost: one copy in, one copy out, and no
 * protocol. Each of two producers has a ring as large as Muster's, and a consumer of its own.
 *
 *     ring MEBIBYTES_EACH
 *
 * Each command is a pass. It answers with the seconds that it took. */
#include <semaphore.h>
#include <sys/mman.h>

#include "tests/bench/programs/support.h"

enum { PRODUCERS = 2, SLOTS = 16, SLOT_BYTES = 1 << 20 };

struct ring {
    char *source;
    char *slots;
    char *destination; /* reused, so only the first pass pays for its pages */
    sem_t empty;
    sem_t full;
};

struct end {
    struct ring *ring;
    bool produces;
};

static size_t pieces;

/* A thread's body: the producer or the consumer of one ring. */
static void *run_ring_end(void *argument)
{
    const struct end *end = argument;
    struct ring *ring = end->ring;
    for (size_t piece = 0; piece < pieces; piece++) {
        char *slot = ring->slots + piece % SLOTS * SLOT_BYTES;
        while (sem_wait(end->produces ? &ring->empty : &ring->full) != 0)
            continue;
        if (end->produces)
            memcpy(slot, ring->source + piece * SLOT_BYTES, SLOT_BYTES);
        else
            memcpy(ring->destination + piece * SLOT_BYTES, slot, SLOT_BYTES);
        sem_post(end->produces ? &ring->full : &ring->empty);
    }
    return NULL;
}

static void make_ring(struct ring *ring)
{
    ring->source = allocate(pieces * SLOT_BYTES);
    ring->destination = allocate(pieces * SLOT_BYTES);
    ring->slots =
        mmap(NULL, SLOTS * SLOT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ring->slots == MAP_FAILED || sem_init(&ring->empty, 1, SLOTS) ||
        sem_init(&ring->full, 1, 0))
        die("cannot make a ring");
}

int main(int argc, char **argv)
{
    pieces = (size_t)count_argument(argc, argv, 1);
    static struct ring rings[PRODUCERS];
    struct end ends[2 * PRODUCERS];
    for (size_t i = 0; i < PRODUCERS; i++) {
        make_ring(&rings[i]);
        ends[2 * i] = (struct end){&rings[i], true};
        ends[2 * i + 1] = (struct end){&rings[i], false};
    }
    for (size_t pass = 1; next_command(); pass++) {
        for (size_t i = 0; i < PRODUCERS; i++)
            for (size_t piece = 0; piece < pieces; piece++)
                memset(rings[i].source + piece * SLOT_BYTES, (int)(pass + piece), SLOT_BYTES);
        double started = seconds_now();
        run_threads(run_ring_end, ends, sizeof *ends, 2 * PRODUCERS);
        double seconds = seconds_now() - started;
        for (size_t i = 0; i < PRODUCERS; i++)
            if (memcmp(rings[i].source, rings[i].destination, pieces * SLOT_BYTES) != 0)
                die("wrong answer: the copy differs");
        printf("%g\n", seconds);
    }
    return 0;
}
