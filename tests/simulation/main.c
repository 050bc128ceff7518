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

#include "server/core/connection.h"
#include "tests/simulation/job.h"
#include "tests/support/memory_disk.h"

enum {
    MAX_PEERS = 64,
    MAX_RESETS = 12,
    MAX_RESTARTS = 6,
    MAX_RUN_MS = 500 * 1000,
    MAX_STEPS = 5 * 1000 * 1000
};

struct job_plan plan;

/* A step function's deadline, which a waker brings forward. */
struct timer {
    struct waker waker;
    int64_t due;
};

struct peer {
    struct timer timer;
    struct connection connection;
    bool live;
};

static struct {
    struct aggregator aggregator;
    struct journal journal;
    struct memory_disk disk;
    bool durable;
    uint64_t keep;
    uint64_t calls_to_live; /* to the disk, if the aggregator is about to be killed; else 0 */
    struct rank *served;    /* while its connection is being stepped */
    uint64_t disk_fault_odds;
    struct timer ticker;
    struct peer peers[MAX_PEERS];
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

static void wake(struct waker *waker)
{
    CONTAINER_OF(waker, struct timer, waker)->due = world.now;
}

static int find_transport(const char *name, const struct transport **out,
                          struct muster_error *error)
{
    *out = strcmp(name, "tcp") == 0 ? &tcp_transport : &window_transport;
    return strcmp(name, (*out)->name) == 0 ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "absent");
}

static bool is_due(int64_t due, const struct channel *channel, short events,
                   const struct link *link)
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

static bool step_peer(struct peer *peer)
{
    struct connection *connection = &peer->connection;
    if (!peer->live) {
        int socket = network_accept();
        if (socket < 0)
            return false;
        *peer = (struct peer){.timer = {{wake}, world.now}, .live = true};
        connection_init(connection, &run.aggregator, socket, &peer->timer.waker, world.now);
    }
    if (!is_due(peer->timer.due, &connection->channel, connection_events(connection),
                connection->link))
        return false;
    peer->timer.due = NEVER;
    run.served = connection->session ? &plan.ranks[connection->session->rank] : NULL;
    int64_t due = connection_step(connection, world.now);
    run.served = NULL;
    peer->timer.due = MIN(peer->timer.due, due);
    peer->live = connection->state != CONNECTION_CLOSED;
    return true;
}

static bool step_ticker(void)
{
    if (run.ticker.due > world.now)
        return false;
    run.ticker.due = NEVER;
    int64_t due = aggregator_tick(&run.aggregator, world.now);
    run.ticker.due = MIN(run.ticker.due, due);
    return true;
}

static bool step_actor(size_t actor)
{
    if (actor < MAX_PEERS)
        return step_peer(&run.peers[actor]);
    actor -= MAX_PEERS;
    if (actor < 2)
        return actor ? step_ticker() : pool_run_one(run.aggregator.pool);
    struct rank *rank = &plan.ranks[actor / 2 - 1];
    return actor % 2 ? step_client(rank) : step_program(rank);
}

static void kill_rank(struct rank *rank)
{
    world_trace("rank %d is killed", rank->number);
    plan.victim = rank->number;
    plan.killed_at = world.now;
    rank->stage = GONE;
    network_kill(rank->number, one_in(2) ? FAULT_RESET : FAULT_SILENCE);
}

/* Not twice before a rank's first link, which it would take for a transport that does not work. */
static void kill_aggregator(void)
{
    for (int i = 0; i < plan.rank_count; i++)
        if (plan.ranks[i].early_fault && !plan.ranks[i].client.uplink.links)
            return;
    world_trace("the aggregator is killed");
    run.disk.dead = true;
    for (int i = 0; i < plan.rank_count; i++) {
        plan.ranks[i].early_fault = true;
        network_kill(i, FAULT_RESET);
    }
}

/* A rank whose rows cannot be stored goes no further, so it stands in for the one that is killed.
 */
static bool disk_fails(void)
{
    if (run.calls_to_live && --run.calls_to_live == 0)
        kill_aggregator();
    struct rank *rank = run.served;
    if (run.disk.dead || plan.victim >= 0 || !rank || rank->stage == GONE ||
        !rank->client.uplink.links || !one_in(run.disk_fault_odds))
        return run.disk.dead;
    totals.disk_faults++;
    kill_rank(rank);
    return true;
}

static void start_aggregator(void)
{
    run.ticker = (struct timer){{wake}, NEVER};
    run.aggregator = (struct aggregator){
        .secret = {"the simulator's secret"},
        .lease_ms = LEASE_MS,
        .policy.keep = run.keep,
        .disk = &run.disk.disk,
        .journal = run.durable ? &run.journal : NULL,
        .pool = pool_new(0),
        .network = &simulated_network,
        .find_transport = find_transport,
        .random_bytes = world_random_bytes,
        .ticker = &run.ticker.waker,
    };
    struct muster_error error;
    CHECK(run.aggregator.pool && aggregator_init(&run.aggregator, NULL) == 0,
          "cannot start the aggregator");
    CHECK(!run.durable || aggregator_recover(&run.aggregator, world.now, &error) == 0, "%s",
          error.message);
    aggregator_begin_leases(&run.aggregator, world.now);
}

static void stop_aggregator(void)
{
    run.disk.dead = true;
    for (size_t i = 0; i < MAX_PEERS; i++) {
        if (run.peers[i].live)
            connection_close(&run.peers[i].connection, world.now);
        run.peers[i].live = false;
    }
    pool_free(run.aggregator.pool);
    aggregator_free(&run.aggregator);
    journal_free(&run.journal);
    CHECK(!run.disk.in_use, "a file was never closed");
    run.disk.dead = false;
}

/* One that syncs before it answers must outlast a power cut as well. */
static void restart_aggregator(void)
{
    enum sync_mode mode = run.journal.mode;
    stop_aggregator();
    if (mode == SYNC_ALWAYS && one_in(2))
        memory_disk_cut_power(&run.disk);
    plan.restarts++;
    plan.killed_at = world.now; /* leases begin again */
    run.calls_to_live = 0;
    journal_init(&run.journal, &run.disk.disk, mode);
    start_aggregator();
}

static void strike(void)
{
    struct rank *rank = &plan.ranks[roll((uint64_t)plan.rank_count)];
    bool linked = rank->client.uplink.links > 0;
    if (rank->stage == GONE)
        return;
    if (plan.victim < 0 && linked && one_in(run.kill_odds)) {
        kill_rank(rank);
    } else if (run.durable && plan.restarts < MAX_RESTARTS && one_in(3)) {
        run.calls_to_live = roll(12);
        if (!run.calls_to_live)
            kill_aggregator();
    } else if (linked && world.now >= run.quiet_until && one_in(3)) {
        run.quiet_until = world.now + 2 * (int64_t)LEASE_MS;
        network_break_one(rank->number, one_in(2) ? FAULT_ONE_SIDED : FAULT_SILENCE);
    } else if (run.resets < MAX_RESETS && (linked || !rank->early_fault)) {
        run.resets++;
        rank->early_fault |= !linked;
        network_break_one(rank->number, FAULT_RESET);
    }
}

static void check_lease(void)
{
    if (plan.victim < 0 || world.now < plan.killed_at + LEASE_MS)
        return;
    for (const struct session *at = run.aggregator.jobs->sessions; at; at = at->next)
        CHECK((int)at->rank != plan.victim, "a killed rank has outlived its lease");
}

static void advance_clock(int64_t next)
{
    check_lease();
    next = MIN(next, run.ticker.due);
    for (size_t i = 0; i < MAX_PEERS; i++)
        if (run.peers[i].live)
            next = MIN(next, run.peers[i].timer.due);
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
    size_t actors = MAX_PEERS + 2 + 2 * (size_t)plan.rank_count;
    size_t first = roll(actors);
    for (size_t i = 0; i < actors; i++) {
        if (step_actor((first + i) % actors)) {
            if (one_in(run.fault_odds))
                strike();
            if (run.disk.dead)
                restart_aggregator();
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
    world = (struct world){.seed = seed, .chance = mix(seed), .verbose = world.verbose};
    memset(&run, 0, sizeof run);
    memset(&plan, 0, sizeof plan);
    network_start();
    run.fault_odds = (uint64_t)10 << roll(6);
    run.kill_odds = one_in(3) ? 4 : UINT64_MAX;
    run.disk_fault_odds = one_in(3) ? 100 : UINT64_MAX;
    run.durable = one_in(2);
    run.keep = run.durable ? roll(2) : 0;
    memory_disk_init(&run.disk, disk_fails);
    journal_init(&run.journal, &run.disk.disk, one_in(4) ? SYNC_ALWAYS : SYNC_NEVER);
    start_aggregator();
    static char token[MAX_TOKEN_BYTES + 1];
    CHECK(token_derive(&run.aggregator.secret, "job", token, NULL) == 0, "there is no token");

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
    stop_aggregator();
    memory_disk_free(&run.disk);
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
