/* Runs the real client and aggregator cores against each other in a simulated world.
 *
 *     simulate COUNT       seeds 1 to COUNT
 *     simulate --seed N    one seed, with a trace
 *
 * A step runs only when its deadline, a waker or a descriptor calls for it, so a missed wake-up
 * shows as a hang. Faults stay within what a lease allows, except that one rank may be killed.
 * An aggregator with a journal is killed too, at any call to its disk, and its disk may fail. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/simulation/job.h"

enum { MAX_RESETS = 12, MAX_RESTARTS = 6, MAX_RUN_MS = 500 * 1000, MAX_STEPS = 5 * 1000 * 1000 };

struct job_plan plan;

static struct {
    uint64_t steps;
    uint64_t fault_odds;
    uint64_t kill_odds;
    int resets;
    int64_t quiet_until; /* silent faults take long to notice, so they are kept apart */
} run;

static struct {
    uint64_t relinks;
    uint64_t kills;
    uint64_t partial_results;
    uint64_t restarts;
    uint64_t disk_faults;
} totals;

int find_transport(const char *name, const struct transport **out, struct muster_error *error)
{
    *out = strcmp(name, "tcp") == 0 ? &tcp_transport : &window_transport;
    return strcmp(name, (*out)->name) == 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "absent");
}

bool is_due(int64_t due, const struct channel *channel, short events, const struct link *link)
{
    return due <= world.now || network_is_ready(channel->socket, events) ||
           (link && network_is_ready(link->fd, link->events));
}

static bool step_client(struct rank *rank)
{
    struct client *client = &rank->client;
    if (rank->number == plan.victim ||
        !is_due(rank->client_due, &client->channel, client_events(client), client->uplink.link))
        return false;
    world.acting_rank = rank->number;
    rank->client_due = client_step(client, world.now);
    CHECK(client->state != CLIENT_ENDED || rank->stage == GONE, "rank %d: %s", rank->number,
          client->error.message);
    return true;
}

static bool step_program(struct rank *rank)
{
    if (!rank_can_act(rank))
        return false;
    rank_act(rank);
    return true;
}

static bool step_actor(size_t actor)
{
    if (actor < SERVER_ACTORS)
        return server_step(actor);
    actor -= SERVER_ACTORS;
    struct rank *rank = &plan.ranks[actor / 2];
    return actor % 2 ? step_client(rank) : step_program(rank);
}

void kill_rank(struct rank *rank)
{
    world_trace("rank %d is killed", rank->number);
    plan.victim = rank->number;
    plan.killed_at = world.now;
    rank->stage = GONE;
    network_kill(rank->number, one_in(2) ? FAULT_RESET : FAULT_SILENCE);
}

static void strike(void)
{
    struct rank *rank = &plan.ranks[roll((uint64_t)plan.rank_count)];
    bool linked = rank->client.uplink.links > 0;
    if (rank->stage == GONE)
        return;
    if (plan.victim < 0 && linked && one_in(run.kill_odds)) {
        kill_rank(rank);
    } else if (plan.durable && plan.restarts < MAX_RESTARTS && one_in(3)) {
        server_doom();
    } else if (linked && world.now >= run.quiet_until && one_in(3)) {
        run.quiet_until = world.now + 2 * (int64_t)LEASE_MS;
        network_break_one(rank->number, one_in(2) ? FAULT_ONE_SIDED : FAULT_SILENCE);
    } else if (run.resets < MAX_RESETS && (linked || !rank->early_fault)) {
        run.resets++;
        rank->early_fault |= !linked;
        network_break_one(rank->number, FAULT_RESET);
    }
}

static void advance_clock(int64_t next)
{
    server_check_lease();
    next = server_next_due(next);
    for (int i = 0; i < plan.rank_count; i++) {
        const struct rank *rank = &plan.ranks[i];
        if (i != plan.victim)
            next = MIN(next, rank->client_due);
        if (rank->stage == PUSHING && !rank->in_push)
            next = MIN(next, rank->resumes_at);
    }
    CHECK(next < MAX_RUN_MS, "the job hangs");
    world.now = MAX(world.now, next);
}

void world_step(void)
{
    CHECK(++run.steps < MAX_STEPS, "the job spins");
    int64_t next_arrival = network_deliver();
    size_t actors = SERVER_ACTORS + 2 * (size_t)plan.rank_count;
    size_t first = roll(actors);
    for (size_t i = 0; i < actors; i++) {
        if (step_actor((first + i) % actors)) {
            if (one_in(run.fault_odds))
                strike();
            server_restart_if_dead();
            return;
        }
    }
    advance_clock(next_arrival);
}

static bool is_over(void)
{
    for (int i = 0; i < plan.rank_count; i++)
        if (i != plan.victim && plan.ranks[i].client.state != CLIENT_ENDED)
            return false;
    return true;
}

static void begin(uint64_t seed)
{
    world = (struct world){.seed = seed, .chance = scramble(seed), .verbose = world.verbose};
    memset(&run, 0, sizeof run);
    memset(&plan, 0, sizeof plan);
    network_start();
    run.fault_odds = (uint64_t)10 << roll(6);
    run.kill_odds = one_in(3) ? 4 : UINT64_MAX;
    const char *token = server_begin();

    plan.victim = -1;
    plan.rank_count = 1 + (int)roll(MAX_RANKS);
    plan.pass_count = 1 + roll(MAX_PASSES);
    for (size_t pass = 0; pass < plan.pass_count; pass++)
        plan.keyed[pass] = one_in(2);
    for (int i = 0; i < plan.rank_count; i++) {
        plan.ranks[i].number = i;
        rank_start(&plan.ranks[i], token, find_transport);
    }
}

static void end(void)
{
    totals.kills += plan.victim >= 0;
    for (int i = 0; i < plan.rank_count; i++) {
        struct rank *rank = &plan.ranks[i];
        totals.relinks += rank->client.uplink.links - 1;
        for (size_t pass = 0; pass < plan.pass_count; pass++)
            totals.partial_results +=
                rank->records[pass].has_result && !rank->records[pass].complete;
        rank_free(rank);
    }
    totals.restarts += (uint64_t)plan.restarts;
    totals.disk_faults += plan.disk_failed;
    server_end();
    network_stop();
}

static uint64_t simulate(uint64_t seed)
{
    begin(seed);
    while (!is_over())
        world_step();
    model_check();
    end();
    return world.trace;
}

int main(int argc, char **argv)
{
    world.verbose = argc == 3 && strcmp(argv[1], "--seed") == 0;
    uint64_t number = argc == 2 || world.verbose ? strtoull(argv[argc - 1], NULL, 10) : 0;
    if (number == 0) {
        fprintf(stderr, "usage: simulate COUNT | simulate --seed N\n");
        return 2;
    }
    if (world.verbose) {
        simulate(number);
        return 0;
    }
    uint64_t first_trace = simulate(1);
    for (uint64_t seed = 2; seed <= number; seed++)
        simulate(seed);
    printf("%" PRIu64 " seeds agree with the model, through %" PRIu64 " reconnections, %" PRIu64
           " restarts, %" PRIu64 " disk faults, %" PRIu64 " killed ranks and %" PRIu64
           " partial results\n",
           number, totals.relinks, totals.restarts, totals.disk_faults, totals.kills,
           totals.partial_results);
    CHECK(simulate(1) == first_trace, "a seed did not replay");
    CHECK(number < 100 ||
              (totals.relinks && totals.partial_results && totals.restarts && totals.disk_faults),
          "no fault had any effect");
    return 0;
}
