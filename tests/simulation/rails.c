#include "tests/simulation/rails.h"

#include "tests/simulation/window.h"

enum { MAX_PORTS = 3, AGGREGATOR = MAX_PROCESSES, MAX_LINKS = 2048 };

enum port_health { PORT_WORKS, PORT_DIED_SILENTLY, PORT_DIED_LOUDLY };

/* A link that was offered on a pair that worked. */
struct wired_link {
    int socket;
    int own_port, peer_port; /* as the worker sees them */
};

static struct fabric {
    int worker_ports, aggregator_ports;
    bool reaches[MAX_PORTS][MAX_PORTS];
    enum port_kind kind;
    enum port_health health[MAX_PROCESSES + 1][MAX_PORTS]; /* by host */
    struct wired_link links[MAX_LINKS];
    size_t link_count;
    struct transport transport;

    struct observation {
        uint64_t links, failovers;
        struct chosen_link link;
    } seen[MAX_PROCESSES];
} fabric;

static int list_ports(const struct rdma_settings *settings, int control, struct rdma_port *ports,
                      size_t *count, struct muster_error *error)
{
    (void)settings;
    int host = control % 2 ? AGGREGATOR : network_owner(control);
    *count = 0;
    for (int i = 0; i < (host == AGGREGATOR ? fabric.aggregator_ports : fabric.worker_ports); i++)
        if (fabric.health[host][i] != PORT_DIED_LOUDLY)
            ports[(*count)++] = (struct rdma_port){"nic", i + 1, .kind = fabric.kind};
    return *count ? 0 : FAIL(error, MUSTER_E_UNSUPPORTED, "every port is down");
}

static int prepare(const struct link_params *params, struct link **out, struct muster_error *error)
{
    int port = params->port->number - 1;
    if (fabric.health[network_owner(params->control)][port] == PORT_DIED_LOUDLY)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the port is down");
    struct window_link *window = window_new(params);
    window->own_port = port;
    window->link.transport = &fabric.transport;
    window->link.request = &window->own_port;
    window->link.request_size = sizeof window->own_port;
    window->link.path_unproved = true;
    *out = &window->link;
    return 0;
}

static int offer(const struct link_params *params, struct link **out, struct muster_error *error)
{
    TRY(window_transport.offer(params, out, error));
    (*out)->transport = &fabric.transport;
    struct wired_link link = {window_of(*out)->other_end, .peer_port = params->port->number - 1};
    memcpy(&link.own_port, params->request, sizeof link.own_port);
    if (fabric.reaches[link.own_port][link.peer_port] &&
        fabric.health[network_owner(link.socket)][link.own_port] == PORT_WORKS &&
        fabric.health[AGGREGATOR][link.peer_port] == PORT_WORKS) {
        REQUIRE(fabric.link_count < MAX_LINKS, "links are being made without end");
        fabric.links[fabric.link_count++] = link;
        /* The worker's proof, which on a real NIC is the completion of its first commit. */
        channel_post(&window_of(*out)->channel, 1, 0, NULL, 0);
        return 0;
    }
    world_count("tries of pairs that do not reach each other");
    network_break(link.socket, FAULT_SILENCE);
    (*out)->offer_pending = fabric.kind == PORT_ROCE; /* its neighbour never answers */
    return 0;
}

static int progress(struct link *link, struct muster_error *error)
{
    return link->fd < 0 ? 0 : window_transport.progress(link, error);
}

/* Closes the link without a word to its other end, as a queue pair does. */
static void close_silently(struct link *link)
{
    if (link->fd >= 0)
        network_break(link->fd, FAULT_SILENCE);
    window_transport.close(link);
}

void fabric_start(void)
{
    memset(&fabric, 0, sizeof fabric);
    fabric.worker_ports = 1 + (int)roll(MAX_PORTS);
    fabric.aggregator_ports = 1 + (int)roll(MAX_PORTS);
    fabric.kind = one_in(2) ? PORT_INFINIBAND : PORT_ROCE;
    bool has_rails = one_in(2);
    for (int own = 0; own < MAX_PORTS; own++)
        for (int peer = 0; peer < MAX_PORTS; peer++)
            fabric.reaches[own][peer] = has_rails ? own == peer : !one_in(3);
    fabric.transport = (struct transport){.name = "verbs",
                                          .list_ports = list_ports,
                                          .prepare = prepare,
                                          .offer = offer,
                                          .connect = window_connect,
                                          .progress = progress,
                                          .send = window_transport.send,
                                          .receive = window_transport.receive,
                                          .close = close_silently};
}

const struct transport *fabric_transport(void)
{
    return &fabric.transport;
}

void fabric_attach(struct process *process)
{
    static const char *const names[] = {"verbs", "tcp", NULL};
    process->client.uplink.choice.names = names;
    process->client.uplink.choice.rails.spread = pairs_spread_of(&process->client.hello);
}

void fabric_kill_port(const struct process *process, bool is_loud)
{
    const struct uplink *uplink = &process->client.uplink;
    if (uplink->state != UPLINK_UP || uplink->transport != &fabric.transport)
        return;
    const struct pair_name *pair = &uplink->choice.last.pair;
    int host = one_in(2) ? AGGREGATOR : process->number;
    int port = (host == AGGREGATOR ? pair->peer.number : pair->own.number) - 1;
    world_trace("port %d of host %d dies, %s", port + 1, host, is_loud ? "loudly" : "silently");
    world_count(is_loud ? "ports that died loudly" : "ports that died silently");
    fabric.health[host][port] = is_loud ? PORT_DIED_LOUDLY : PORT_DIED_SILENTLY;
    for (const struct wired_link *link = fabric.links; link < fabric.links + fabric.link_count;
         link++)
        if (host == AGGREGATOR ? link->peer_port == port
                               : link->own_port == port && network_owner(link->socket) == host)
            network_break(link->socket, is_loud ? FAULT_ONE_SIDED : FAULT_SILENCE);
}

void fabric_repair(void)
{
    world_trace("every port is repaired");
    memset(fabric.health, 0, sizeof fabric.health);
}

void fabric_observe(const struct process *process)
{
    const struct uplink *uplink = &process->client.uplink;
    struct observation *seen = &fabric.seen[process->number];
    if (uplink->links == seen->links)
        return;
    struct observation now = {uplink->links, uplink->choice.failovers, uplink->choice.last};
    bool is_verbs = now.link.transport == &fabric.transport;
    bool was_verbs = seen->link.transport == &fabric.transport;
    world_trace("process %d has a link of %s, after ports %d and %d", process->number,
                now.link.transport->name, now.link.pair.own.number, now.link.pair.peer.number);
    bool has_failed_over = now.failovers > seen->failovers;
    REQUIRE(has_failed_over || !was_verbs || is_verbs, "it left verbs, and counted no failover");
    if (has_failed_over && was_verbs)
        world_count(is_verbs ? "failovers to other ports" : "failovers from verbs to tcp");
    if (has_failed_over && uplink->stored != process->ring.head)
        world_count("failovers with rows to send again");
    if (!has_failed_over && seen->failovers && is_verbs && !was_verbs)
        world_count("returns from tcp to verbs");
    *seen = now;
}
