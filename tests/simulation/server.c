#include "tests/simulation/server.h"

#include "common/compute/budget.h"
#include "server/admin/admin.h"
#include "server/connection/connection.h"
#include "server/job/tick.h"
#include "server/recovery/recovery.h"
#include "tests/simulation/tasks.h"
#include "tests/support/c/memory_disk.h"

enum { LISTENER, TICKER, CLEANUP_THREAD, SYNC_THREAD, FIRST_PEER, MAX_PEERS = 64 };

/* A step function's deadline, which a waker brings forward. */
struct timer {
    struct waker waker;
    int64_t due;
};

struct peer {
    struct timer timer;
    struct connection connection;
    struct process *process;
    bool live;
};

static struct {
    struct server_options options;
    struct aggregator aggregator;
    struct journal journal;
    struct memory_disk disk;
    char token[MAX_TOKEN_BYTES + 1];
    uint64_t calls_until_kill; /* to the disk; 0 if no kill is planned */
    int restart_count;
    struct process *served; /* while its connection is being stepped */
    struct timer ticker;
    bool ticker_held;
    struct peer peers[MAX_PEERS];
    size_t peer_count; /* none after these is live */
} server;

static void wake(struct waker *waker)
{
    CONTAINER_OF(waker, struct timer, waker)->due = world.now;
}

static bool step_listener(void)
{
    int socket = network_accept();
    if (socket < 0)
        return false;
    size_t index = 0;
    while (index < server.peer_count && server.peers[index].live)
        index++;
    REQUIRE(index < MAX_PEERS, "connections are never closed");
    server.peer_count = MAX(server.peer_count, index + 1);
    struct peer *peer = &server.peers[index];
    *peer = (struct peer){
        .timer = {{wake}, world.now}, .process = &processes[network_owner(socket)], .live = true};
    connection_init(&peer->connection, &server.aggregator, network_stream(socket),
                    &peer->timer.waker, world.now);
    return true;
}

static bool step_peer(struct peer *peer)
{
    struct connection *connection = &peer->connection;
    if (!peer->live ||
        (peer->timer.due > world.now &&
         !network_is_ready(&connection->channel, connection_events(connection), connection->link)))
        return false;
    peer->timer.due = NEVER;
    server.served = peer->process;
    int64_t due = connection_step(connection, world.now);
    server.served = NULL;
    peer->timer.due = MIN(peer->timer.due, due);
    peer->live = connection->state != CONNECTION_CLOSED;
    return true;
}

static bool step_ticker(void)
{
    if (server.ticker_held || server.ticker.due > world.now)
        return false;
    server.ticker.due = NEVER;
    int64_t due = aggregator_tick(&server.aggregator, world.now);
    server.ticker.due = MIN(server.ticker.due, due);
    return true;
}

size_t server_actor_count(void)
{
    return FIRST_PEER + server.peer_count;
}

bool server_step(size_t actor)
{
    if (actor >= FIRST_PEER)
        return step_peer(&server.peers[actor - FIRST_PEER]);
    if (actor == CLEANUP_THREAD || actor == SYNC_THREAD)
        return pool_run_one(actor == SYNC_THREAD ? server.disk.disk.sync_pool
                                                 : server.disk.disk.cleanup_pool);
    return actor == LISTENER ? step_listener() : step_ticker();
}

int64_t server_next_due(void)
{
    int64_t next = server.ticker_held ? NEVER : server.ticker.due;
    for (size_t i = 0; i < server.peer_count; i++)
        if (server.peers[i].live)
            next = MIN(next, server.peers[i].timer.due);
    return next;
}

void server_wake_ticker(void)
{
    wake(&server.ticker.waker);
}

void server_hold_ticker(bool held)
{
    server.ticker_held = held;
}

json_t *server_ask(const char *target)
{
    struct admin admin = {.aggregator = &server.aggregator, .readiness = READY};
    struct reply reply = admin_answer(&admin, target, server.token, "", world.now);
    json_t *json = json_loadb((const char *)reply.body.data, reply.body.size, 0, NULL);
    REQUIRE(json && reply.status == STATUS_OK, "%s gave %s", target, buffer_text(&reply.body));
    buffer_free(&reply.body);
    return json;
}

void server_kill(void)
{
    for (int i = 0; i < process_count; i++) {
        const struct client *client = &processes[i].client;
        if (processes[i].has_had_fault && !client->hello.reader && !client->uplink.links)
            return;
    }
    world_trace("the aggregator is killed");
    server.disk.dead = true;
    for (int i = 0; i < process_count; i++) {
        processes[i].has_had_fault = true;
        network_break_all(i, FAULT_RESET);
    }
}

void server_kill_at_disk_call(uint64_t nth)
{
    server.calls_until_kill = nth;
}

static bool disk_call_fails(void)
{
    if (server.calls_until_kill && --server.calls_until_kill == 0)
        server_kill();
    return server.disk.dead || tasks_deny_disk() ||
           (server.served && server.options.disk_fails_for &&
            server.options.disk_fails_for(server.served));
}

static void start_aggregator(void)
{
    journal_init(&server.journal, &server.disk.disk, server.options.sync_mode);
    server.ticker = (struct timer){{wake}, NEVER};
    server.aggregator = (struct aggregator){
        .lease_ms = LEASE_MS,
        .policy = {.max_in_memory = server.options.keep,
                   .drops_rows = server.options.drops_rows,
                   .retain_ms = server.options.retain_ms},
        .disk = &server.disk.disk,
        .journal = server.options.has_journal ? &server.journal : NULL,
        .pool = pool_new(0),
        .find_transport = find_transport,
        .random_bytes = world_random_bytes,
        .ticker = &server.ticker.waker,
    };
    struct muster_error error;
    tasks_take_over(server.aggregator.pool);
    static const struct secrets secrets = {1, {{"the simulator's secret"}}};
    REQUIRE(server.aggregator.pool &&
                keyring_set(&server.aggregator.keyring, &secrets, NULL) == 0 &&
                aggregator_init(&server.aggregator, NULL) == 0,
            "cannot start the aggregator");
    REQUIRE(!server.options.has_journal ||
                aggregator_recover(&server.aggregator, world.now, &error) == 0,
            "%s", error.message);
    aggregator_begin_leases(&server.aggregator, world.now);
}

/* To the disk, it is as if the aggregator had been killed. */
static void stop_aggregator(void)
{
    server.disk.dead = true;
    for (; server.peer_count > 0; server.peer_count--)
        if (server.peers[server.peer_count - 1].live)
            connection_close(&server.peers[server.peer_count - 1].connection, world.now);
    while (tasks_step())
        continue;
    pool_free(server.aggregator.pool);
    memory_disk_run_tasks(&server.disk);
    aggregator_free(&server.aggregator);
    memory_disk_run_tasks(&server.disk);
    journal_free(&server.journal);
    REQUIRE(!server.disk.in_use, "a file was never closed");
    REQUIRE(!budget_in_use(), "%zu bytes of the budget were never freed", budget_in_use());
    server.disk.dead = false;
}

static void restart(bool cuts_power)
{
    stop_aggregator();
    if (cuts_power) {
        world_count("power cuts");
        memory_disk_cut_power(&server.disk);
    }
    world_count("restarts");
    server.restart_count++;
    server.calls_until_kill = 0;
    start_aggregator();
}

void server_cut_power(void)
{
    world_trace("the power is cut");
    restart(true);
}

void server_restart_if_killed(void)
{
    if (server.disk.dead)
        restart(server.options.sync_mode == SYNC_ALWAYS && one_in(2));
}

int server_restart_count(void)
{
    return server.restart_count;
}

struct memory_disk *server_disk(void)
{
    return &server.disk;
}

void server_start(struct server_options options)
{
    server.options = options;
    server.restart_count = 0;
    server.calls_until_kill = 0;
    memory_disk_init(&server.disk, disk_call_fails);
    /* A task that loads rows from the journal holds no lock when it maps a file. */
    server.disk.before_map = tasks_yield_point;
    start_aggregator();
    REQUIRE(token_derive(&server.aggregator.keyring.secrets.list[0], "job", server.token, NULL) ==
                0,
            "there is no token");
}

const struct token *server_token(void)
{
    static struct token token;
    REQUIRE(token_parse(server.token, &token, NULL) == 0, "the token is malformed");
    return &token;
}

void server_stop(void)
{
    stop_aggregator();
    memory_disk_free(&server.disk);
}
