/* Which TCP ports and UCX lanes each end opens. The suite `ethernet` runs on loopback. The suite
 * `fabric` needs MUSTER_TEST_HOST on an RDMA NIC, whose port is MUSTER_TEST_PORT, as NIC:1. */
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/c/stream.h"

/* Whether the process has a descriptor for the socket with that inode. */
static bool holds_socket(pid_t pid, const char *inode)
{
    char pattern[64], wanted[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", pid);
    snprintf(wanted, sizeof wanted, "socket:[%s]", inode);
    glob_t descriptors;
    EQUAL(glob(pattern, 0, NULL, &descriptors), 0);
    bool found = false;
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        char target[64] = "";
        found |= readlink(descriptors.gl_pathv[i], target, sizeof target - 1) > 0 &&
                 strcmp(target, wanted) == 0;
    }
    globfree(&descriptors);
    return found;
}

/* How many TCP sockets the process listens on. */
static int listening_sockets(pid_t pid)
{
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        FILE *table = fopen(tables[i], "re");
        char line[512], state[8], inode[32];
        while (table && fgets(line, sizeof line, table))
            count += sscanf(line, "%*s %*s %*s %7s %*s %*s %*s %*s %*s %31s", state, inode) == 2 &&
                     strcmp(state, "0A") == 0 && holds_socket(pid, inode);
        if (table)
            fclose(table);
    }
    return count;
}

/* Whether a line of the file, which must exist, has that text. */
static bool file_has(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    TRUE(file);
    char line[4096];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strstr(line, text) != NULL;
    fclose(file);
    return found;
}

static bool has_loaded(pid_t pid, const char *library)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    return file_has(path, library);
}

static char logs[] = "/tmp/muster-lanes-XXXXXX";

/* Has the UCX of each process log its endpoints' lanes, which it writes as TRANSPORT/DEVICE. */
static void log_lanes(void)
{
    char pattern[64];
    TRUE(mkdtemp(logs));
    snprintf(pattern, sizeof pattern, "%s/%%p", logs);
    TRUE(!setenv("UCX_LOG_FILE", pattern, 1) && !setenv("UCX_LOG_LEVEL", "info", 1));
}

/* Checks that both ends had a lane on the device, and whether they had one over TCP. The aggregator
 * must have stopped, since UCX buffers its log. */
static void expect_lanes(const char *device, bool over_tcp)
{
    glob_t files;
    char pattern[64], lane[128];
    snprintf(pattern, sizeof pattern, "%s/*", logs);
    snprintf(lane, sizeof lane, "/%s", device);
    TRUE(fflush(NULL) == 0 && glob(pattern, 0, NULL, &files) == 0);
    EQUAL(files.gl_pathc, 2);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        TRUE(file_has(files.gl_pathv[i], lane));
        EQUAL(file_has(files.gl_pathv[i], "tcp/"), over_tcp);
        EQUAL(unlink(files.gl_pathv[i]), 0);
    }
    globfree(&files);
    EQUAL(rmdir(logs), 0);
}

static void serve(const char *transports)
{
    server_prepare();
    server_launch(0, VALUES(char *const, "--transports", transports, NULL));
}

static void stop(void)
{
    workers_close_all();
    server_stop();
}

/* Connects a worker that allows those transports, and has a small and a large row stored. */
static struct muster_stats push_over(const char *transports)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .transport = transports));
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    stream_push(dataset, 0, 10);
    stream_push(dataset, 1, 300000);
    finish_ranks(&dataset, 1);
    EQUAL(muster_summary(await_result(dataset))->rows, 2);
    return stats_of(worker);
}

static void expect_refused(const char *transports, const char *reason)
{
    muster_worker *worker;
    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token,
                                        .world_size = 1, .transport = transports),
                         &worker, &error),
          MUSTER_E_UNSUPPORTED, reason);
}

static void expect_only_the_control_port(void)
{
    EQUAL(listening_sockets(server.pid), 1);
    EQUAL(listening_sockets(getpid()), 0);
}

Test(ethernet, by_default_ucx_is_refused_and_never_loaded)
{
    TRUE(!setenv("UCX_NET_DEVICES", "lo,absent0:1", 1) && !setenv("UCX_TLS", "all", 1));
    serve("auto");
    expect_refused("ucx", "offers local,verbs,tcp.");
    CONTAINS(error.message, "--transports");
    SAME_TEXT(push_over("ucx,tcp").transport, "tcp");
    expect_only_the_control_port();
    TRUE(!has_loaded(server.pid, "libucp") && !has_loaded(getpid(), "libucp"));
    stop();
}

Test(ethernet, an_admin_who_names_ucx_gets_its_tcp_lanes_while_a_worker_uses_them)
{
    log_lanes();
    serve("ucx");
    expect_only_the_control_port();
    SAME_TEXT(push_over("ucx").transport, "ucx");
    EQUAL(listening_sockets(server.pid), 3); /* with UCX's listener and its lane */
    EQUAL(listening_sockets(getpid()), 1);
    workers_close_all();
    AWAIT(listening_sockets(server.pid) == 1);
    stop();
    expect_lanes("lo", true);
}

Test(ethernet, a_worker_that_can_have_tcp_opens_no_lane_though_ucx_is_on_offer)
{
    serve("ucx,tcp");
    SAME_TEXT(push_over("auto").transport, "tcp");
    expect_only_the_control_port();
    stop();
}

Test(ethernet, only_a_worker_that_names_ucx_alone_opens_a_tcp_lane)
{
    serve("verbs,ucx");
    expect_refused("auto", "ucx: there is no active RDMA port");
    expect_refused("verbs,ucx", "ucx: there is no active RDMA port");
    TRUE(!has_loaded(server.pid, "libucp") && !has_loaded(getpid(), "libucp"));
    stop();
}

/* Pushes over ucx, and checks that the lanes at both ends are on the RDMA port, and none on TCP. */
static void expect_only_rdma_lanes(const char *on_offer)
{
    log_lanes();
    serve(on_offer);
    SAME_TEXT(push_over("ucx").transport, "ucx");
    expect_only_the_control_port();
    stop();
    expect_lanes(getenv("MUSTER_TEST_PORT"), false);
}

Test(fabric, by_default_ucx_is_on_offer_and_has_no_tcp_lane)
{
    TRUE(!unsetenv("UCX_NET_DEVICES"));
    expect_only_rdma_lanes("auto");
}

/* A loaded machine may take longer to start UCX than a worker waits before it falls back. */
Test(fabric, by_default_ucx_is_tried_before_tcp)
{
    TRUE(!unsetenv("UCX_NET_DEVICES"));
    serve("auto");
    struct muster_stats stats = push_over("tcp,ucx");
    if (strcmp(stats.transport, "ucx") != 0)
        SAME_TEXT(stats.transport_notes, "ucx: the link timed out");
    expect_only_the_control_port();
    stop();
}

Test(fabric, a_worker_whose_packets_vanish_takes_tcp)
{
    if (!getenv("SOFTROCE_VM"))
        SKIP("no hardware: only on Soft-RoCE does UCX's check of addresses drop every packet");
    TRUE(!unsetenv("UCX_NET_DEVICES") && !unsetenv("UCX_UD_VERBS_ETH_DGID_CHECK"));
    serve("auto");
    struct muster_stats stats = push_over("ucx,tcp");
    SAME_TEXT(stats.transport, "tcp");
    SAME_TEXT(stats.transport_notes, "ucx: the link timed out");
    stop();
}

Test(fabric, all_devices_and_transports_give_no_tcp_lane)
{
    TRUE(!setenv("UCX_NET_DEVICES", "all", 1) && !setenv("UCX_TLS", "all", 1));
    expect_only_rdma_lanes("auto");
}

Test(fabric, a_list_with_ethernet_gives_no_tcp_lane_even_if_the_admin_names_ucx)
{
    char devices[128];
    snprintf(devices, sizeof devices, "lo,%s", getenv("MUSTER_TEST_PORT"));
    TRUE(!setenv("UCX_NET_DEVICES", devices, 1) && !setenv("UCX_TLS", "rc,tcp,sm,self", 1));
    expect_only_rdma_lanes("ucx");
}

/* Soft-RoCE has no on-demand paging, so there UCX 1.13 could not start if this were obeyed. */
Test(fabric, the_environment_cannot_register_the_whole_address_space)
{
    TRUE(!unsetenv("UCX_NET_DEVICES") && !setenv("UCX_IB_REG_METHODS", "odp", 1));
    expect_only_rdma_lanes("auto");
}

Test(fabric, a_ucx_that_may_use_only_tcp_is_passed_over)
{
    TRUE(!setenv("UCX_NET_DEVICES", "all", 1) && !setenv("UCX_TLS", "tcp", 1));
    serve("auto");
    expect_refused("ucx", "UCX_TLS");
    SAME_TEXT(push_over("ucx,tcp").transport, "tcp");
    expect_only_the_control_port();
    stop();
}

Test(fabric, a_worker_with_no_rdma_port_opens_no_tcp_lane)
{
    TRUE(!unsetenv("UCX_NET_DEVICES"));
    serve("auto");
    TRUE(!setenv("UCX_NET_DEVICES", "lo", 1));
    expect_refused("ucx", "offers it only over RDMA");
    expect_only_the_control_port();
    stop();
}

Test(fabric, a_worker_with_an_rdma_port_declines_ucx_over_tcp)
{
    TRUE(!setenv("UCX_NET_DEVICES", "lo", 1));
    serve("ucx");
    TRUE(!unsetenv("UCX_NET_DEVICES"));
    expect_refused("auto", "ucx: the aggregator has no RDMA port for it");
    EQUAL(listening_sockets(getpid()), 0);
    AWAIT(listening_sockets(server.pid) == 1);
    stop();
}

Test(fabric, a_worker_that_comes_by_an_interface_with_no_rdma_port_opens_no_tcp_lane)
{
    if (!getenv("SOFTROCE_VM"))
        SKIP("no hardware: only RoCE is tied to one interface");
    TRUE(!unsetenv("UCX_NET_DEVICES") && !unsetenv("MUSTER_TEST_HOST"));
    serve("ucx");
    expect_refused("ucx", "on the aggregator, there is no active RDMA port for lo");
    CONTAINS(error.message, "use the address on the RDMA network");
    expect_only_the_control_port();
    stop();
}
