#include "tests/unit/worker/core/scripted_cluster.h"

#include <stdio.h>

#include "tests/support/c/expect.h"

struct cluster cluster;

/* One end of the control connection, with the bytes that have come to it. */
static struct end {
    struct stream stream;
    struct buffer bytes;
    size_t taken;
} ends[2];

static struct {
    struct channel channel;
    uint32_t route;
    int64_t turn_at;
    uint32_t attempt;
    bool awaits_proof;
    uint64_t stored;
} aggregator;

static struct {
    struct link link;
    int own, peer; /* the rails of its ports, or -1 */
    int64_t proved_at;
    uint64_t delivered;
} wire;

static bool is_control_dead(void)
{
    return cluster.dead_routes & 1U << aggregator.route % 2;
}

static int read_end(struct stream *stream, void *bytes, size_t size, size_t *count,
                    struct muster_error *unused)
{
    (void)unused;
    struct end *end = &ends[stream->fd];
    *count = is_control_dead() ? 0 : MIN(size, end->bytes.size - end->taken);
    if (*count)
        memcpy(bytes, end->bytes.data + end->taken, *count);
    end->taken += *count;
    return 0;
}

static int write_end(struct stream *stream, const void *bytes, size_t size, size_t *count,
                     struct muster_error *unused)
{
    (void)unused;
    buffer_append(&ends[!stream->fd].bytes, bytes, *count = size);
    return 0;
}

static void close_end(struct stream *stream)
{
    (void)stream;
}

static int connect_control(struct network *network, uint32_t route, const struct token *token,
                           struct stream **out, struct muster_error *unused)
{
    (void)network, (void)unused;
    static const struct stream_operations operations = {read_end, write_end, .close = close_end};
    channel_close(&aggregator.channel);
    for (int i = 0; i < 2; i++) {
        buffer_free(&ends[i].bytes);
        ends[i] = (struct end){{&operations, i, token}};
    }
    channel_open(&aggregator.channel, &ends[1].stream, MAX_REQUEST_BYTES);
    aggregator.route = route;
    aggregator.awaits_proof = false;
    *out = &ends[0].stream;
    return 0;
}

static int rail_of(const char *nic)
{
    return nic[0] ? nic[strlen(nic) - 1] - '0' : -1;
}

static enum rail_health health_of_link(void)
{
    if (wire.own < 0)
        return RAIL_WORKS;
    if (cluster.rails[wire.own] != RAIL_DOWN &&
        (wire.own + cluster.crossing) % cluster.rail_count != wire.peer)
        return RAIL_SILENT;
    return cluster.rails[wire.own];
}

static int list_ports(const struct rdma_settings *settings, int control, struct rdma_port *ports,
                      size_t *count, struct muster_error *failure)
{
    (void)settings, (void)control;
    *count = 0;
    for (int rail = 0; rail < cluster.rail_count; rail++) {
        ports[*count] = (struct rdma_port){.number = 1, .uses_rdma_cm = cluster.uses_rdma_cm};
        snprintf(ports[*count].nic, NIC_NAME_BYTES, "rail%d", rail);
        *count += cluster.rails[rail] != RAIL_DOWN;
    }
    return *count ? 0 : FAIL(failure, MUSTER_E_UNSUPPORTED, "every port is down");
}

static const struct transport verbs, tcp, local;

static int make_link(const struct link_params *params, struct link **out,
                     struct muster_error *unused)
{
    (void)unused;
    wire.link = (struct link){&verbs, -1, .path_unproved = params->port != NULL};
    wire.own = params->port ? rail_of(params->port->nic) : -1;
    wire.proved_at = NEVER;
    if (params->port)
        wire.link.own_port = cluster.client.uplink.choice.rails.name.own;
    *out = &wire.link;
    return 0;
}

static int connect_link(struct link *link, const struct link_params *params,
                        struct muster_error *unused)
{
    (void)unused;
    link->finished = wire.delivered = params->position;
    wire.proved_at = cluster.now + cluster.proof_ms;
    return 0;
}

static int dial_link(const struct link_params *params, struct link **out,
                     struct muster_error *failure)
{
    TRY(make_link(params, out, failure));
    (*out)->transport = choice_transport(&cluster.client.uplink.choice);
    return connect_link(*out, params, failure);
}

static bool is_proved(void)
{
    return cluster.now >= wire.proved_at &&
           (health_of_link() == RAIL_WORKS || health_of_link() == RAIL_LOSES_ROWS);
}

static int progress(struct link *link, struct muster_error *failure)
{
    if (health_of_link() == RAIL_DOWN)
        return FAIL(failure, MUSTER_E_DISCONNECTED, "the port is down");
    link->path_unproved &= !is_proved();
    return 0;
}

static int send_bytes(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *unused)
{
    (void)count, (void)unused;
    if (health_of_link() == RAIL_WORKS && wire.delivered == link->finished)
        wire.delivered += segments->size;
    link->finished += *taken = segments->size;
    return 0;
}

static int probe_gpu_ring(struct link *link, const struct device_ring *ring, uint64_t seed,
                          struct muster_error *failure)
{
    (void)link, (void)ring, (void)seed;
    return FAIL(failure, MUSTER_E_UNSUPPORTED, "there is no GPU");
}

static void close_link(struct link *link)
{
    (void)link;
    wire.proved_at = NEVER;
    wire.delivered = 0;
}

static const struct transport verbs = {"verbs",
                                       .list_ports = list_ports,
                                       .prepare = make_link,
                                       .connect = connect_link,
                                       .progress = progress,
                                       .send = send_bytes,
                                       .probe_gpu_ring = probe_gpu_ring,
                                       .close = close_link};
static const struct transport tcp = {"tcp", .dial = dial_link, .progress = progress,
                                     .send = send_bytes, .close = close_link};
static const struct transport local = {"local", .dial = dial_link, .progress = progress,
                                       .send = send_bytes, .close = close_link};

static int find_transport(const char *name, const struct transport **out,
                          struct muster_error *failure)
{
    (void)failure;
    *out = strcmp(name, "verbs") == 0 ? &verbs : strcmp(name, "tcp") == 0 ? &tcp : &local;
    TRUE(strcmp(name, (*out)->name) == 0);
    return 0;
}

static void send_link_message(uint32_t type, struct link_message link)
{
    link.attempt = aggregator.attempt;
    struct codec body = channel_begin(&aggregator.channel, type, 0);
    link_message_codec(&body, &link);
    channel_end(&aggregator.channel);
}

static void send_ack(void)
{
    struct codec body = channel_begin(&aggregator.channel, MESSAGE_ACK, 0);
    ack_codec(&body, &(struct ack){aggregator.stored, aggregator.stored});
    channel_end(&aggregator.channel);
}

static void answer_login(void)
{
    bool must_retry = cluster.retries-- > 0;
    struct codec body =
        channel_begin(&aggregator.channel, must_retry ? MESSAGE_RETRY : MESSAGE_WELCOME, 0);
    welcome_codec(&body, &(struct welcome){.lease_ms = CLUSTER_LEASE_MS,
                                           .withheld_transports = cluster.withheld});
    channel_end(&aggregator.channel);
}

static void answer_with_ports(void)
{
    struct rdma_port ports[MAX_RDMA_PORTS];
    struct port_list list = {0};
    (void)list_ports(NULL, -1, ports, &list.count, NULL);
    for (size_t i = 0; i < list.count; i++)
        list.ports[i] = (struct listed_port){ports[i].nic, 1};
    struct codec body = channel_begin(&aggregator.channel, MESSAGE_REPLY, 0);
    port_list_codec(&body, &list);
    channel_end(&aggregator.channel);
}

static void answer_link_request(struct message *message)
{
    struct link_message request = {0};
    link_message_codec(&message->body, &request);
    cluster.link_requests++;
    cluster.reported_errors += request.code != 0;
    aggregator.attempt = request.attempt;
    wire.peer = rail_of(request.nic);
    wire.link.peer_port.number = request.port;
    snprintf(wire.link.peer_port.nic, NIC_NAME_BYTES, "%s", request.nic);
    bool is_verbs = strcmp(request.text, "verbs") == 0;
    aggregator.awaits_proof = is_verbs ? cluster.refusals-- <= 0 : !request.nic[0];
    if (aggregator.awaits_proof)
        send_link_message(MESSAGE_OFFER, (struct link_message){.position = aggregator.stored});
    else
        send_link_message(MESSAGE_UNLINKED,
                          (struct link_message){.text = "no route", .code = MUSTER_E_DISCONNECTED});
}

static void answer(struct message *message)
{
    const char *text = NULL;
    switch (message->type) {
    case MESSAGE_HELLO:
        answer_login();
        break;
    case REQUEST_PORTS:
        answer_with_ports();
        break;
    case MESSAGE_LINK:
        answer_link_request(message);
        break;
    case MESSAGE_HEARTBEAT:
        send_ack();
        break;
    case MESSAGE_FAILOVER:
        codec_text(&message->body, &text);
        buffer_printf(&cluster.failovers, "%s\n", text);
        break;
    case REQUEST_OPEN:
        channel_post(&aggregator.channel, MESSAGE_REPLY, message->request, NULL, 0);
        break;
    default:
        break;
    }
}

/* As the real one does, it answers the messages before it polls the link. */
static void step_aggregator(void)
{
    if (!aggregator.channel.stream || cluster.now < aggregator.turn_at)
        return;
    aggregator.turn_at = cluster.now + cluster.turn_ms;
    struct message message;
    while (channel_receive(&aggregator.channel, &message, NULL) == 0 && message.type)
        answer(&message);
    if (aggregator.awaits_proof && is_proved()) {
        aggregator.awaits_proof = false;
        send_link_message(MESSAGE_LINKED, (struct link_message){0});
    }
    if (wire.delivered > aggregator.stored) {
        uint64_t waiting = wire.delivered - aggregator.stored;
        aggregator.stored += cluster.turn_bytes ? MIN(waiting, cluster.turn_bytes) : waiting;
        send_ack();
    }
    OK(channel_flush(&aggregator.channel, &error));
}

static struct pcie_route measure_route(const char *gpu, const char *nic)
{
    return (struct pcie_route){rail_of(gpu) == rail_of(nic) ? DISTANCE_PIX : DISTANCE_SYS};
}

void cluster_make(const char *const *names, int rail_count)
{
    static uint8_t bytes[MIN_RING_BYTES];
    static struct network network = {connect_control};
    cluster.rail_count = rail_count;
    cluster.ring.bytes = bytes;
    cluster.ring.size = sizeof bytes;
    cluster.client = (struct client){
        .network = &network,
        .address = "the script",
        .uplink = {&cluster.ring, {names, find_transport, .rails.measure_route = measure_route}},
    };
    client_start(&cluster.client, 60000, cluster.now);
}

void cluster_run(int64_t duration_ms)
{
    for (int64_t end = cluster.now + duration_ms;
         cluster.now < end && cluster.client.state != CLIENT_ENDED; cluster.now++) {
        client_step(&cluster.client, cluster.now);
        step_aggregator();
    }
}

int64_t cluster_settle(void)
{
    struct client *client = &cluster.client;
    int64_t start = cluster.now;
    do {
        cluster_run(1);
        TRUE(cluster.now - start < 3 * (int64_t)CLUSTER_LEASE_MS);
    } while (client->state != CLIENT_ENDED &&
             (!client_is_ready(client) || !client_is_drained(client)));
    return cluster.now - start;
}

void cluster_push(uint64_t bytes)
{
    cluster.ring.head += bytes;
}

int64_t cluster_open(void)
{
    struct request *request = request_new(REQUEST_OPEN, 0);
    TRUE(request);
    request->detached = true;
    client_submit(&cluster.client, request);
    return cluster_settle();
}

const char *cluster_link(void)
{
    static char text[2 * NIC_NAME_BYTES];
    const struct chosen_link *link = &cluster.client.uplink.choice.last;
    if (!link->own_port.nic[0])
        return link->transport ? link->transport->name : "none";
    snprintf(text, sizeof text, "%s>%s", link->own_port.nic, link->peer_port.nic);
    return text;
}
