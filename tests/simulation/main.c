/* Runs the real client and aggregator against each other in a simulated world.
 *
 *     simulate COUNT       seeds 1 to COUNT
 *     simulate --seed N    one seed, with a trace
 *
 * Each seed is a transfer run, a run of launches or a lifecycle run. See their folders. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/launches/launches.h"
#include "tests/simulation/lifecycle/lifecycle.h"
#include "tests/simulation/transfer/transfer.h"
#include "tests/simulation/transitions.h"
#include "tests/simulation/world.h"

/* This many seeds must reach every entry of the state table, and each of the events below. */
enum { ENOUGH_SEEDS = 5000 };

static const char *const events[] = {
    "processes that reconnected",
    "tries of pairs that do not reach each other",
    "ports that died loudly",
    "ports that died silently",
    "control connections that died with a port",
    "failovers to other ports",
    "failovers from verbs to tcp",
    "failovers with rows to send again",
    "returns from tcp to verbs",
    "killed processes",
    "restarts",
    "power cuts",
    "synced rows found after a power cut",
    "results found after a power cut",
    "writes lost at a sync",
    "disk faults in a push or request",
    "partial results",
    "peeks",
    "reads",
    "evals",
    "results of resumed rows",
    "published metrics",
    "abandoned promises",
    "queries that rightly failed",
    "replaced ranks",
    "overdue ranks",
    "late ranks",
    "joins by an overdue rank",
    "extra ranks",
    "removals by request",
    "removals by --retain",
    "drops by --keep",
    "held datasets past --keep",
    "rows damaged in a restart",
    "rows damaged after eviction",
    "damaged records",
    "failed builds",
    "actions during a task",
    "restarts with a replaced rank's handle",
    "datasets taken over by a resume",
    "promises ended by a new rank",
    "complete results beside another run's",
    "complete results with another run's resumed rows",
    "restarted runs",
    "refused logins",
    "unidentified runs that succeeded",
    "retried ranks",
    "runs retried under one identity",
    "ranks handed to a new process",
    "children that opened alone",
    "logins after a missed lease",
    "repeated opens",
};

/* Returns a hash of all that happened. */
static uint64_t simulate(uint64_t seed)
{
    world = (struct world){.seed = seed, .chance = scramble(seed), .verbose = world.verbose};
    if (seed % 4 == 0)
        transfer_run();
    else if (seed % 8 == 3)
        launches_run();
    else
        lifecycle_run();
    return world.trace;
}

static void simulate_seeds(uint64_t count)
{
    uint64_t traces[4];
    for (uint64_t seed = 1; seed <= count; seed++) {
        uint64_t trace = simulate(seed);
        if (seed <= COUNT_OF(traces))
            traces[seed - 1] = trace;
    }
    printf("%" PRIu64 " seeds agree with the models, through:\n", count);
    for (size_t i = 0; i < COUNT_OF(events); i++)
        printf("%10" PRIu64 " %s\n", world_count_of(events[i]), events[i]);
    uint64_t rarest = count >= ENOUGH_SEEDS ? transitions_report() : UINT64_MAX;
    fflush(stdout);
    REQUIRE(rarest > 0, "an entry of the state table was never reached");
    for (size_t i = 0; count >= ENOUGH_SEEDS && i < COUNT_OF(events); i++)
        REQUIRE(world_count_of(events[i]), "there were no %s", events[i]);
    for (uint64_t seed = 1; seed <= MIN(count, COUNT_OF(traces)); seed++)
        REQUIRE(simulate(seed) == traces[seed - 1], "the seed did not replay");
}

int main(int argc, char **argv)
{
    int next = 1;
    world.verbose = next < argc && strcmp(argv[next], "--seed") == 0;
    next += world.verbose;
    uint64_t number = next == argc - 1 ? strtoull(argv[next], NULL, 10) : 0;
    if (number == 0) {
        fprintf(stderr, "usage: simulate COUNT | --seed N\n");
        return 2;
    }
    if (world.verbose)
        simulate(number);
    else
        simulate_seeds(number);
    return 0;
}
