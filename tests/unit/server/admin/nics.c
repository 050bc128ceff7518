/* What admins are told of RDMA ports, from a connection whose transport and ports are made up. */
#include <jansson.h>
#include <stdio.h>

#include "common/columns/batch.h"
#include "common/transport/ports.h"
#include "server/admin/admin.h"
#include "server/connection/link_stats.h"
#include "tests/support/c/expect.h"
#include "tests/support/c/rig.h"
#include "worker/cli/status/status.h"

static struct {
    struct link link, next_link;
    bool broken;
    struct buffer bytes; /* on their way */
    size_t taken;
    struct rdma_port ports[MAX_RDMA_PORTS];
    size_t port_count;
    int listings;
} host;

static struct admin admin;

static int offer(const struct link_params *params, struct link **out, struct muster_error *cause)
{
    (void)params, (void)cause;
    host.link = host.next_link;
    host.broken = false;
    *out = &host.link;
    return 0;
}

static int progress(struct link *link, struct muster_error *cause)
{
    (void)link;
    return host.broken ? FAIL(cause, MUSTER_E_DISCONNECTED, "the cable is cut") : 0;
}

static int receive(struct link *link, void *bytes, size_t size, size_t *count,
                   struct muster_error *cause)
{
    (void)link, (void)cause;
    *count = MIN(size, host.bytes.size - host.taken);
    if (*count)
        memcpy(bytes, host.bytes.data + host.taken, *count);
    host.taken += *count;
    return 0;
}

static void close_link(struct link *link)
{
    (void)link;
}

static const struct transport transport = {
    .name = "rig", .offer = offer, .progress = progress, .receive = receive, .close = close_link};

static int find_transport(const char *name, const struct transport **out,
                          struct muster_error *cause)
{
    (void)name, (void)cause;
    *out = &transport;
    return 0;
}

static size_t list_ports(struct admin *asker, struct rdma_port *ports)
{
    (void)asker;
    host.listings++;
    memcpy(ports, host.ports, sizeof host.ports);
    return host.port_count;
}

static struct rdma_port *add_port(const char *nic, int number, const char *state)
{
    struct rdma_port *port = &host.ports[host.port_count++];
    snprintf(port->nic, sizeof port->nic, "%s", nic);
    snprintf(port->state, sizeof port->state, "%s", state);
    port->number = number;
    return port;
}

/* Starts an aggregator, and logs in a worker, whose link is not up. */
static void start(void)
{
    memory_disk_init(&rig.disk, NULL);
    OK(rig_start(false, &error));
    rig.aggregator.find_transport = find_transport;
    rig.aggregator.lease_ms = 60000;
    admin = (struct admin){&rig.aggregator, READY, .list_ports = list_ports};
    host.next_link = (struct link){&transport, .fd = -1};
    rig_connect(1, 0);
    rig_run();
}

static void stop(void)
{
    rig_stop();
    memory_disk_free(&rig.disk);
    buffer_free(&host.bytes);
}

/* The worker asks for a link from its NIC `from` to the aggregator's `to`, or with "" for no NIC.
 */
static void link_again(const char *from, const char *to, bool reaches)
{
    struct link *link = &host.next_link;
    *link = (struct link){&transport, .fd = -1, .established = reaches};
    link->own_port.number = 1;
    link->peer_port.number = 2;
    snprintf(link->own_port.nic, sizeof link->own_port.nic, "%s", to);
    snprintf(link->peer_port.nic, sizeof link->peer_port.nic, "%s", from);
    snprintf(link->peer_port.gid, sizeof link->peer_port.gid, "%s", *from ? "fe80::7" : "");
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    link_message_codec(&codec, &(struct link_message){.text = transport.name});
    rig_send_buffer(MESSAGE_LINK, &body);
    rig_run();
}

static void cut_link(void)
{
    host.broken = true;
    rig_run();
}

static void open_dataset(void)
{
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    open_request_codec(&codec, &(struct open_request){1, "val", .expected_rows = -1, .ranks = 1,
                                                      .join_timeout_ms = 60000});
    rig_send_buffer(REQUEST_OPEN, &body);
    rig_run();
}

static void put_on_link(struct sink *sink, const void *bytes, size_t size)
{
    (void)sink;
    buffer_append(&host.bytes, bytes, size);
}

/* Pushes one number, which takes 32 bytes. */
static void push(void)
{
    struct column column;
    OK(column_adopt(&(struct muster_column){"x", MUSTER_I64, &(int64_t){7}}, 1, &column, &error));
    struct frame_header header = {FRAME_BEGINS_PUSH, 0, host.bytes.size, 0, 1};
    buffer_append(&host.bytes, &header, sizeof header);
    batch_encode(1, &column, 1, &(struct sink){.write = put_on_link});
    header.push_size = header.size = (uint32_t)(host.bytes.size - header.position - sizeof header);
    memcpy(host.bytes.data + header.position, &header, sizeof header);
    rig_run();
}

/* The answer lasts until the next call. */
static const char *ask(const char *target)
{
    static struct reply reply;
    buffer_free(&reply.body);
    reply = admin_answer(&admin, target, rig.token, "192.0.2.7:1", rig.now);
    EQUAL(reply.status, STATUS_OK);
    return buffer_text(&reply.body);
}

/* The table of ports or of workers that `muster stats` prints. It lasts until the next call. */
static const char *table_of(const char *target)
{
    static struct buffer text;
    buffer_free(&text);
    json_t *answer = json_loads(ask(target), 0, NULL);
    TRUE(answer != NULL);
    if (json_is_array(json_object_get(answer, "workers")))
        format_workers_table(&text, json_object_get(answer, "workers"), SIZE_MAX);
    else
        format_nics_table(&text, answer, SIZE_MAX);
    json_decref(answer);
    return buffer_text(&text);
}

#define TOTALS "/api/v1/totals"
#define WORKERS "/api/v1/workers"

Test(nics, count_the_bytes_links_and_errors_of_each_port_through_two_failovers)
{
    add_port("mlx5_10", 1, "ACTIVE");
    add_port("mlx5_2", 2, "DOWN");
    add_port("mlx5_2", 1, "ACTIVE");
    start();
    open_dataset();
    link_again("mlx5_4", "mlx5_10", true);
    push();
    push();
    CONTAINS(table_of(WORKERS), "  mlx5_4:2 -> mlx5_10:1  ");
    CONTAINS(table_of(WORKERS), "  fe80::7\n");
    TRUE(!strstr(table_of(WORKERS), "FAILOVERS"));

    cut_link();
    link_again("mlx5_5", "mlx5_2", true);
    link_stats_failover(&rig.connection);
    push();
    SAME_TEXT(table_of(TOTALS), "\n"
                                "NIC        STATE   LINKS  BYTES  ERRORS\n"
                                "mlx5_2:1   active      1   32 B       0\n"
                                "mlx5_2:2   down        0    0 B       0\n"
                                "mlx5_10:1  active      0   64 B       1\n");
    const char *metrics = ask("/metrics");
    CONTAINS(metrics, "\nmuster_nic_received_bytes_total{nic=\"mlx5_10\",port=\"1\"} 64\n");
    CONTAINS(metrics, "\nmuster_nic_errors_total{nic=\"mlx5_10\",port=\"1\"} 1\n");
    CONTAINS(metrics, "\nmuster_nic_links{nic=\"mlx5_2\",port=\"1\"} 1\n");
    CONTAINS(metrics, "\nmuster_nic_up{nic=\"mlx5_2\",port=\"1\"} 1\n");
    CONTAINS(metrics, "\nmuster_nic_up{nic=\"mlx5_2\",port=\"2\"} 0\n");

    cut_link();
    link_again("", "", true);
    link_stats_failover(&rig.connection);
    push();
    CONTAINS(table_of(TOTALS), "mlx5_2:1   active      0   32 B       1\n");
    CONTAINS(ask("/metrics"), "\nmuster_received_bytes_total 128\n");
    CONTAINS(ask("/metrics"), "\nmuster_failovers_total 2\n");
    CONTAINS(table_of(WORKERS), "FAILOVERS");
    TRUE(!strstr(table_of(WORKERS), "mlx5") && !strstr(ask(WORKERS), "fe80"));
    stop();
}

Test(nics, count_no_error_for_a_pair_out_of_reach_or_a_link_that_is_given_up)
{
    add_port("mlx5_0", 1, "ACTIVE");
    start();
    link_again("mlx5_1", "mlx5_0", false);
    cut_link();
    link_again("mlx5_1", "mlx5_0", false);
    CONTAINS(table_of(TOTALS), "mlx5_0:1  active      0    0 B       0\n");
    TRUE(!strstr(ask(WORKERS), "mlx5"));
    link_again("mlx5_0", "mlx5_0", true);
    link_again("mlx5_2", "mlx5_0", true);
    CONTAINS(table_of(TOTALS), "mlx5_0:1  active      1    0 B       0\n");
    connection_close(&rig.connection, rig.now);
    CONTAINS(table_of(TOTALS), "mlx5_0:1  active      0    0 B       0\n");
    CONTAINS(ask("/metrics"), "\nmuster_failovers_total 0\n");
    stop();
}

Test(nics, count_no_error_for_a_link_that_a_worker_closes_ahead_of_its_goodbye)
{
    add_port("mlx5_0", 1, "ACTIVE");
    start();
    link_again("mlx5_0", "mlx5_0", true);
    cut_link();
    rig_send_buffer(MESSAGE_GOODBYE, &(struct buffer){0});
    rig_run();
    CONTAINS(table_of(TOTALS), "mlx5_0:1  active      0    0 B       0\n");
    stop();
}

Test(nics, count_an_error_for_a_link_that_fails_with_its_control_connection)
{
    add_port("mlx5_0", 1, "ACTIVE");
    start();
    link_again("mlx5_0", "mlx5_0", true);
    cut_link();
    connection_close(&rig.connection, rig.now);
    CONTAINS(table_of(TOTALS), "mlx5_0:1  active      0    0 B       1\n");
    stop();
}

Test(nics, have_states_at_most_a_second_old_and_stay_listed_when_they_vanish)
{
    add_port("mlx5_0", 1, "ACTIVE");
    start();
    CONTAINS(table_of(TOTALS), "active");
    host.port_count = 0;
    rig.now += 999;
    CONTAINS(table_of(TOTALS), "active");
    EQUAL(host.listings, 1);
    rig.now++;
    CONTAINS(table_of(TOTALS), "mlx5_0:1  missing");
    CONTAINS(ask("/metrics"), "\nmuster_nic_up{nic=\"mlx5_0\",port=\"1\"} 0\n");

    add_port("mlx5_1", 1, "ACTIVE");
    link_again("mlx5_0", "mlx5_1", true);
    CONTAINS(table_of(TOTALS), "mlx5_1:1  active       1");
    stop();
}

Test(nics, are_listed_only_if_they_are_meant_for_this_aggregator)
{
    add_port("mlx5_0", 1, "ACTIVE")->obstacle = PORT_EXCLUDED;
    add_port("mlx5_1", 1, "ACTIVE")->obstacle = PORT_NO_DEVICE;
    add_port("mlx5_2", 1, "ACTIVE")->obstacle = PORT_NO_GID;
    add_port("mlx5_3", 1, "INIT")->obstacle = PORT_DOWN;
    add_port("efa_0", 1, "ACTIVE")->kind = PORT_OTHER;
    start();
    SAME_TEXT(table_of(TOTALS), "\n"
                                "NIC       STATE     LINKS  BYTES  ERRORS\n"
                                "mlx5_2:1  unusable      0    0 B       0\n"
                                "mlx5_3:1  init          0    0 B       0\n");
    CONTAINS(ask("/metrics"), "\nmuster_nic_up{nic=\"mlx5_2\",port=\"1\"} 0\n");
    stop();
}

Test(nics, are_not_mentioned_on_a_host_with_none)
{
    start();
    link_again("", "", true);
    SAME_TEXT(table_of(TOTALS), "");
    TRUE(!strstr(ask("/metrics"), "muster_nic"));
    TRUE(!strstr(table_of(WORKERS), "NICS") && !strstr(table_of(WORKERS), "GID"));
    stop();
}

Test(nics, have_names_that_stay_text_and_a_worker_adds_no_label)
{
    add_port("a\"\\%\xff", 1, "ACTIVE");
    start();
    link_again("evil\"} 1\n\x1b[2J\xff", "a\"\\%\xff", true);
    CONTAINS(ask("/metrics"), "\nmuster_nic_links{nic=\"a%22%5C%25%FF\",port=\"1\"} 1\n");
    TRUE(!strstr(ask("/metrics"), "evil"));
    const char *table = table_of(WORKERS);
    CONTAINS(table, "evil");
    TRUE(!strchr(table, '\x1b') && !strchr(table, '\xff') && !strstr(table, "1\n\\"));
    stop();
}

Test(nics, past_the_bound_carry_rows_but_are_not_listed)
{
    for (int i = 0; i < MAX_COUNTED_PORTS; i++)
        add_port("mlx5_0", i + 1, "ACTIVE");
    start();
    CONTAINS(table_of(TOTALS), "mlx5_0:64");
    open_dataset();
    link_again("mlx5_0", "extra", true);
    push();
    cut_link();
    CONTAINS(ask("/metrics"), "\nmuster_received_bytes_total 32\n");
    TRUE(!strstr(ask("/metrics"), "extra"));
    stop();
}
