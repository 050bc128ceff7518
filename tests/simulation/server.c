/* The simulated aggregator: its connections, its ticker, its pool and its disk. */
#include "server/connection/connection.h"
#include "tests/simulation/job.h"
#include "tests/support/c/memory_disk.h"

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
    uint64_t keep;
    uint64_t calls_to_live; /* to the disk, if the aggregator is about to be killed; else 0 */
    struct rank *served;    /* while its connection is being stepped */
    uint64_t disk_fault_odds;
    struct timer ticker;
    struct peer peers[MAX_PEERS];
} server;

static void wake(struct waker *waker)
{
    CONTAINER_OF(waker, struct timer, waker)->due = world.now;
}

static bool step_peer(struct peer *peer)
{
    struct connection *connection = &peer->connection;
    if (!peer->live) {
        int socket = network_accept();
        if (socket < 0)
            return false;
        *peer = (struct peer){.timer = {{wake}, world.now}, .live = true};
        connection_init(connection, &server.aggregator, socket, &peer->timer.waker, world.now);
    }
    if (!is_due(peer->timer.due, &connection->channel, connection_events(connection),
                connection->link))
        return false;
    peer->timer.due = NEVER;
    server.served = connection->session ? &plan.ranks[connection->session->rank] : NULL;
    int64_t due = connection_step(connection, world.now);
    server.served = NULL;
    peer->timer.due = MIN(peer->timer.due, due);
    peer->live = connection->state != CONNECTION_CLOSED;
    return true;
}

static bool step_ticker(void)
{
    if (server.ticker.due > world.now)
        return false;
    server.ticker.due = NEVER;
    int64_t due = aggregator_tick(&server.aggregator, world.now);
    server.ticker.due = MIN(server.ticker.due, due);
    return true;
}

bool server_step(size_t actor)
{
    if (actor < MAX_PEERS)
        return step_peer(&server.peers[actor]);
    return actor == MAX_PEERS ? pool_run_one(server.aggregator.pool) : step_ticker();
}

int64_t server_next_due(int64_t next)
{
    next = MIN(next, server.ticker.due);
    for (size_t i = 0; i < MAX_PEERS; i++)
        if (server.peers[i].live)
            next = MIN(next, server.peers[i].timer.due);
    return next;
}

void server_check_lease(void)
{
    if (plan.victim < 0 || world.now < plan.killed_at + LEASE_MS)
        return;
    for (const struct session *at = server.aggregator.jobs->sessions; at; at = at->next)
        CHECK((int)at->rank != plan.victim, "a killed rank has outlived its lease");
}

/* Not twice before a rank's first link, which it would take for a transport that does not work. */
static void kill_aggregator(void)
{
    for (int i = 0; i < plan.rank_count; i++)
        if (plan.ranks[i].early_fault && !plan.ranks[i].client.uplink.links)
            return;
    world_trace("the aggregator is killed");
    server.disk.dead = true;
    for (int i = 0; i < plan.rank_count; i++) {
        plan.ranks[i].early_fault = true;
        network_kill(i, FAULT_RESET);
    }
}

void server_doom(void)
{
    server.calls_to_live = roll(12);
    if (!server.calls_to_live)
        kill_aggregator();
}

/* A rank whose rows cannot be stored goes no further, so it stands in for the one that is killed.
 */
static bool disk_fails(void)
{
    if (server.calls_to_live && --server.calls_to_live == 0)
        kill_aggregator();
    struct rank *rank = server.served;
    if (server.disk.dead || plan.victim >= 0 || !rank || rank->stage == GONE ||
        !rank->client.uplink.links || !one_in(server.disk_fault_odds))
        return server.disk.dead;
    plan.disk_failed = true;
    kill_rank(rank);
    return true;
}

static void start_aggregator(void)
{
    server.ticker = (struct timer){{wake}, NEVER};
    server.aggregator = (struct aggregator){
        .secret = {"the simulator's secret"},
        .lease_ms = LEASE_MS,
        .policy.max_in_memory = server.keep,
        .disk = &server.disk.disk,
        .journal = plan.durable ? &server.journal : NULL,
        .pool = pool_new(0),
        .network = &simulated_network,
        .find_transport = find_transport,
        .random_bytes = world_random_bytes,
        .ticker = &server.ticker.waker,
    };
    struct muster_error error;
    CHECK(server.aggregator.pool && aggregator_init(&server.aggregator, NULL) == 0,
          "cannot start the aggregator");
    CHECK(!plan.durable || aggregator_recover(&server.aggregator, world.now, &error) == 0, "%s",
          error.message);
    aggregator_begin_leases(&server.aggregator, world.now);
}

static void stop_aggregator(void)
{
    server.disk.dead = true;
    for (size_t i = 0; i < MAX_PEERS; i++) {
        if (server.peers[i].live)
            connection_close(&server.peers[i].connection, world.now);
        server.peers[i].live = false;
    }
    pool_free(server.aggregator.pool);
    aggregator_free(&server.aggregator);
    journal_free(&server.journal);
    CHECK(!server.disk.in_use, "a file was never closed");
    server.disk.dead = false;
}

/* One that syncs before it answers must outlast a power cut as well. */
void server_restart_if_dead(void)
{
    if (!server.disk.dead)
        return;
    enum sync_mode mode = server.journal.mode;
    stop_aggregator();
    if (mode == SYNC_ALWAYS && one_in(2))
        memory_disk_cut_power(&server.disk);
    plan.restarts++;
    plan.killed_at = world.now; /* leases begin again */
    server.calls_to_live = 0;
    journal_init(&server.journal, &server.disk.disk, mode);
    start_aggregator();
}

const char *server_begin(void)
{
    memset(&server, 0, sizeof server);
    server.disk_fault_odds = one_in(3) ? 100 : UINT64_MAX;
    plan.durable = one_in(2);
    server.keep = plan.durable ? roll(2) : 0;
    memory_disk_init(&server.disk, disk_fails);
    journal_init(&server.journal, &server.disk.disk, one_in(4) ? SYNC_ALWAYS : SYNC_NEVER);
    start_aggregator();
    static char token[MAX_TOKEN_BYTES + 1];
    CHECK(token_derive(&server.aggregator.secret, "job", token, NULL) == 0, "there is no token");
    return token;
}

void server_end(void)
{
    stop_aggregator();
    memory_disk_free(&server.disk);
}
