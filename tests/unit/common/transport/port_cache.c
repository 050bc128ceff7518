#include "common/transport/port_cache.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "tests/support/c/expect.h"

enum { HOUR_MS = 3600 * 1000 };

static int readings;
static bool is_down;

/* Lists one port, whose number counts the readings. */
static int list_ports(const struct rdma_settings *settings, int control, struct rdma_port *ports,
                      size_t *count, struct muster_error *failure)
{
    (void)settings, (void)control;
    ports[0] = (struct rdma_port){.number = ++readings};
    *count = 1;
    return is_down ? FAIL(failure, MUSTER_E_UNSUPPORTED, "every port is down") : 0;
}

/* Lists for a new socket at 127.0.0.`host`. Returns the number of the reading, or the failure. */
static int list_at(struct port_cache *cache, uint32_t host)
{
    static const struct transport transport = {"verbs", .list_ports = list_ports};
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK - 1 + host)}};
    int control = socket(AF_INET, SOCK_STREAM, 0);
    TRUE(control >= 0);
    EQUAL(bind(control, (struct sockaddr *)&address, sizeof address), 0);
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t count;
    int status = port_cache_list(cache, &transport, NULL, control, ports, &count, &error);
    close(control);
    EQUAL(count, status == 0);
    return status == 0 ? ports[0].number : status;
}

Test(port_cache, connections_to_one_address_share_a_reading)
{
    struct port_cache *cache = port_cache_new(HOUR_MS);
    for (int round = 0; round < 3; round++)
        for (int host = 1; host <= MAX_ADDRESSES; host++)
            EQUAL(list_at(cache, (uint32_t)host), host);
    EQUAL(list_at(cache, MAX_ADDRESSES + 1), MAX_ADDRESSES + 1);
    port_cache_free(cache);
}

Test(port_cache, a_stale_list_is_read_again)
{
    struct port_cache *cache = port_cache_new(0);
    EQUAL(list_at(cache, 1), 1);
    is_down = true;
    EQUAL(list_at(cache, 1), MUSTER_E_UNSUPPORTED);
    is_down = false;
    EQUAL(list_at(cache, 1), 3);
    port_cache_free(cache);
}

Test(port_cache, a_failure_is_shared_with_its_cause)
{
    struct port_cache *cache = port_cache_new(HOUR_MS);
    is_down = true;
    for (int i = 0; i < 2; i++) {
        error = (struct muster_error){0};
        EQUAL(list_at(cache, 1), MUSTER_E_UNSUPPORTED);
        SAME_TEXT(error.message, "every port is down");
    }
    EQUAL(readings, 1);
    port_cache_free(cache);
}
