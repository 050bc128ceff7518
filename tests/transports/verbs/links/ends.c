#include "tests/transports/verbs/links/ends.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/transport/nic_memory.h"

enum { FIRST_POSITION = 12345, MAX_LINKS = 8 };

static const struct transport *verbs(void)
{
    static const struct transport *transport;
    if (!transport)
        OK(transport_find("verbs", &transport, &error));
    return transport;
}

static struct sockaddr_in address_of(const struct ends *ends)
{
    const char *host = ends->host ? ends->host : getenv("MUSTER_TEST_HOST");
    struct sockaddr_in address = {.sin_family = AF_INET};
    TRUE(host && inet_pton(AF_INET, host, &address.sin_addr) == 1);
    return address;
}

/* Fills in what both sides' parameters have. The control connection is only asked for its two
 * addresses, so a datagram socket that is connected to itself will do. */
static void set_params(const struct ends *ends, struct end *end)
{
    struct sockaddr_in address = address_of(ends);
    socklen_t size = sizeof address;
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    EQUAL(bind(control, (struct sockaddr *)&address, size), 0);
    EQUAL(getsockname(control, (struct sockaddr *)&address, &size), 0);
    EQUAL(connect(control, (struct sockaddr *)&address, size), 0);

    struct address preferred;
    OK(socket_address(control, false, &preferred, &error));
    static struct rdma_port ports[MAX_RDMA_PORTS];
    const struct rdma_port *port = ports;
    const struct rdma_settings any = {.force_rdma_cm = end->settings.force_rdma_cm};
    for (size_t left = ports_list("/sys", &any, &preferred, ports);; left--, port++) {
        TRUE(left > 0);
        if (((struct sockaddr_in *)&port->address.storage)->sin_addr.s_addr ==
            address.sin_addr.s_addr)
            break;
    }
    end->params = (struct link_params){.control = control,
                                       .ticket = {{7, 1, 1, 7}},
                                       .position = FIRST_POSITION,
                                       .rdma = &end->settings,
                                       .port = port};
}

/* Waits for the links' descriptors, and lets those that are ready make progress. If one fails, sets
 * `failed` to its index. */
static int step(struct link **links, size_t count, size_t *failed)
{
    struct pollfd watched[MAX_LINKS];
    TRUE(count <= MAX_LINKS);
    for (size_t i = 0; i < count; i++)
        watched[i] =
            links[i] ? (struct pollfd){links[i]->fd, links[i]->events} : (struct pollfd){-1};
    TRUE(poll(watched, count, DEADLINE_MS) > 0);
    for (*failed = 0; *failed < count; ++*failed)
        if (watched[*failed].revents)
            TRY(verbs()->progress(links[*failed], &error));
    return 0;
}

static int step_ends(struct ends *ends)
{
    return step((struct link *[]){ends->worker.link, ends->aggregator.link}, 2, &(size_t){0});
}

size_t await_failure(struct link **links, size_t count)
{
    size_t failed;
    while (step(links, count, &failed) == 0)
        continue;
    return failed;
}

int ends_request(struct ends *ends)
{
    struct link_params *params = &ends->worker.params;
    set_params(ends, &ends->worker);
    params->ring = map_for_nic(RING_BYTES);
    params->ring_size = RING_BYTES;
    return verbs()->prepare(params, &ends->worker.link, &error);
}

int ends_offer(struct ends *ends, const void *request)
{
    struct link_params *params = &ends->aggregator.params;
    set_params(ends, &ends->aggregator);
    params->window_size = WINDOW_BYTES;
    params->request = request;
    params->request_size = ends->worker.link->request_size;
    return verbs()->offer(params, &ends->aggregator.link, &error);
}

int ends_await_offer(struct ends *ends)
{
    while (ends->aggregator.link->offer_pending)
        TRY(step_ends(ends));
    return 0;
}

int ends_establish(struct ends *ends)
{
    struct link_params *params = &ends->worker.params;
    params->offer = ends->aggregator.link->offer;
    params->offer_size = ends->aggregator.link->offer_size;
    TRY(verbs()->connect(ends->worker.link, params, &error));
    while (!ends->aggregator.link->established)
        TRY(step_ends(ends));
    return 0;
}

int ends_connect(struct ends *ends)
{
    TRY(ends_request(ends));
    TRY(ends_offer(ends, ends->worker.link->request));
    TRY(ends_await_offer(ends));
    return ends_establish(ends);
}

void ends_carry_bytes(struct ends *ends)
{
    uint8_t *ring = ends->worker.params.ring;
    static uint8_t arrived[RING_BYTES];
    for (uint64_t round = 0; round <= WINDOW_BYTES / RING_BYTES; round++) {
        for (size_t i = 0; i < RING_BYTES; i++)
            ring[i] = (uint8_t)scramble(round * RING_BYTES + i);
        for (size_t sent = 0, received = 0, count; received < RING_BYTES;) {
            struct segment rest = {ring + sent, RING_BYTES - sent};
            OK(verbs()->send(ends->worker.link, &rest, sent < RING_BYTES, &count, &error));
            sent += count;
            OK(step_ends(ends));
            OK(verbs()->receive(ends->aggregator.link, arrived + received, RING_BYTES - received,
                                &count, &error));
            received += count;
        }
        EQUAL(memcmp(arrived, ring, RING_BYTES), 0);
    }
}

static void close_end(struct end *end)
{
    if (!end->link)
        return;
    verbs()->close(end->link);
    close(end->params.control);
    end->link = NULL;
}

void ends_close(struct ends *ends)
{
    close_end(&ends->worker);
    close_end(&ends->aggregator);
}
