#include <poll.h>

#include "tests/simulation/network.h"

enum { MAX_SOCKETS = 4096 };

/* One end of a connection, with the bytes on their way to it. */
struct end {
    struct stream stream;
    struct buffer bytes;
    size_t taken;
    size_t arrived;
    int64_t arrival_at; /* NEVER while nothing is on its way */
    int owner;
    bool closed;
    bool peer_closed; /* and the news has arrived */
    bool reset;
    bool silent; /* nothing more arrives */
};

static struct {
    struct end ends[MAX_SOCKETS];
    int count;
    int unaccepted[MAX_SOCKETS];
    int unaccepted_count;
    int caller;
    int64_t next_arrival_at; /* no bytes arrive before this */
    size_t capacity;
    uint64_t max_delay_ms;
    uint64_t fragment_odds;
} net;

static const struct stream_operations operations;

void network_start(uint64_t max_delay_ms)
{
    net.count = net.unaccepted_count = 0;
    net.capacity = (size_t)4096 << roll(7);
    net.max_delay_ms = max_delay_ms;
    net.next_arrival_at = NEVER;
    net.fragment_odds = 2 + roll(8);
}

void network_stop(void)
{
    for (int socket = 0; socket < net.count; socket++)
        buffer_free(&net.ends[socket].bytes);
}

void network_set_caller(int process)
{
    net.caller = process;
}

int network_pair(int process)
{
    REQUIRE(net.count < MAX_SOCKETS, "connections are being made without end");
    for (int side = 0; side < 2; side++, net.count++)
        net.ends[net.count] =
            (struct end){{&operations, net.count}, .arrival_at = NEVER, .owner = process};
    return net.count - 2;
}

int network_owner(int socket)
{
    return net.ends[socket].owner;
}

struct stream *network_stream(int socket)
{
    return &net.ends[socket].stream;
}

int network_accept(void)
{
    if (net.unaccepted_count == 0)
        return -1;
    int *chosen = &net.unaccepted[roll((uint64_t)net.unaccepted_count)];
    int socket = *chosen;
    *chosen = net.unaccepted[--net.unaccepted_count];
    return socket;
}

static size_t fragment(size_t size)
{
    if (size < 2 || !one_in(net.fragment_odds))
        return size;
    return 1 + roll(one_in(2) ? MIN(size, 40) : size);
}

static void send_toward(struct end *end)
{
    if (end->arrival_at == NEVER && !end->silent)
        end->arrival_at = world.now + (int64_t)roll(net.max_delay_ms + 1);
    net.next_arrival_at = MIN(net.next_arrival_at, end->arrival_at);
}

int64_t network_deliver(void)
{
    if (world.now < net.next_arrival_at)
        return net.next_arrival_at;
    int64_t next = NEVER;
    for (int socket = 0; socket < net.count; socket++) {
        struct end *end = &net.ends[socket];
        if (end->arrival_at <= world.now) {
            end->arrival_at = NEVER;
            end->arrived += fragment(end->bytes.size - end->arrived);
            if (end->arrived < end->bytes.size)
                send_toward(end);
            else
                end->peer_closed = net.ends[socket ^ 1].closed;
        }
        next = MIN(next, end->arrival_at);
    }
    net.next_arrival_at = next;
    return next;
}

static size_t room_toward(const struct end *end)
{
    return end->closed && !end->silent ? SIZE_MAX : net.capacity - (end->bytes.size - end->taken);
}

static bool is_ready(int socket, short events)
{
    if (socket < 0)
        return false;
    const struct end *end = &net.ends[socket];
    return end->reset || (events & POLLIN && (end->taken < end->arrived || end->peer_closed)) ||
           (events & POLLOUT && room_toward(&net.ends[socket ^ 1]) > 0);
}

bool network_is_ready(const struct channel *channel, short events, const struct link *link)
{
    return is_ready(channel_descriptor(channel), events) ||
           (link && is_ready(link->fd, link->events));
}

static int simulated_connect(struct network *network, uint32_t route, const struct token *token,
                             struct stream **out, struct muster_error *error)
{
    (void)network, (void)route, (void)error;
    int socket = network_pair(net.caller);
    net.unaccepted[net.unaccepted_count++] = socket ^ 1;
    *out = network_stream(socket);
    (*out)->token = network_stream(socket ^ 1)->token = token;
    return 0;
}

static int simulated_read(struct stream *stream, void *bytes, size_t size, size_t *count,
                          struct muster_error *error)
{
    int socket = stream->fd;
    struct end *end = &net.ends[socket];
    REQUIRE(!end->closed, "socket %d was read after it was closed", socket);
    if (end->reset || (end->taken == end->arrived && end->peer_closed))
        return FAIL(error, MUSTER_E_DISCONNECTED, "the connection was closed");
    *count = fragment(MIN(size, end->arrived - end->taken));
    if (*count) {
        memcpy(bytes, end->bytes.data + end->taken, *count);
        world.trace = scramble(world.trace + (uint64_t)world.now + *count + (uint64_t)socket);
    }
    end->taken += *count;
    if (end->taken == end->bytes.size)
        end->bytes.size = end->taken = end->arrived = 0;
    return 0;
}

static int simulated_write(struct stream *stream, const void *bytes, size_t size, size_t *count,
                           struct muster_error *error)
{
    int socket = stream->fd;
    struct end *peer = &net.ends[socket ^ 1];
    REQUIRE(!net.ends[socket].closed, "socket %d was written after it was closed", socket);
    if (net.ends[socket].reset)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the connection was reset");
    *count = fragment(MIN(size, room_toward(peer)));
    if (*count && (!peer->closed || peer->silent)) {
        buffer_append(&peer->bytes, bytes, *count);
        send_toward(peer);
    }
    return 0;
}

static void simulated_close(struct stream *stream)
{
    int socket = stream->fd;
    REQUIRE(!net.ends[socket].closed, "socket %d was closed twice", socket);
    net.ends[socket].closed = true;
    send_toward(&net.ends[socket ^ 1]);
}

static const struct stream_operations operations = {simulated_read, simulated_write,
                                                    .close = simulated_close};

struct network simulated_network = {simulated_connect};

void network_break(int socket, enum fault fault)
{
    uint64_t told = roll(2);
    for (int side = 0; side < 2; side++) {
        struct end *end = &net.ends[(socket & ~1) + side];
        end->silent = true;
        end->arrival_at = NEVER;
        end->reset |= fault == FAULT_RESET || (fault == FAULT_ONE_SIDED && told == (uint64_t)side);
    }
}

static bool is_live(int socket, int process)
{
    const struct end *end = &net.ends[socket];
    return end->owner == process && !end->silent && !end->closed && !end[1].closed;
}

void network_break_one(int process, enum fault fault)
{
    int chosen = -1;
    uint64_t seen = 0;
    for (int socket = 0; socket < net.count; socket += 2)
        if (is_live(socket, process) && one_in(++seen))
            chosen = socket;
    world_trace("fault %d strikes socket %d of process %d", fault, chosen, process);
    if (chosen >= 0)
        network_break(chosen, fault);
}

void network_break_all(int process, enum fault fault)
{
    for (int socket = 0; socket < net.count; socket += 2)
        if (net.ends[socket].owner == process)
            network_break(socket, fault);
}
