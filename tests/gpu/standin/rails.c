/* The choice of NIC. These need the virtual machine's devices: rail0 has the aggregator, rail1 is
 * wired to it, and rxe0 is wired to nothing. */
#include <stdlib.h>

#include "tests/gpu/standin/places.h"
#include "tests/gpu/standin/tensors.h"

/* Starts an aggregator on rail0, and connects a worker that may use those NICs. */
static muster_worker *connect_with_nics(const char *nics)
{
    setenv("MUSTER_NICS", "=rail0", 1);
    server_start(LONG_LEASE, 0);
    setenv("MUSTER_NICS", nics, 1);
    return connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
}

static bool is_on_rail0(muster_worker *worker)
{
    return strcmp(stats_of(worker).nic, "rail0:1") == 0;
}

/* Pushes from a GPU that is beside `nearest`, and checks the NIC and the path that it takes. */
static void push_beside(muster_worker *worker, const char *nearest, const char *nic,
                        const char *path)
{
    place_gpu_beside(nearest);
    push_and_expect_path(worker, path);
    CONTAINS(stats_of(worker).nic, nic);
    EQUAL(stats_of(worker).failovers, 0);
}

static void stop(void)
{
    workers_close_all();
    server_stop();
}

static long queue_pairs_on(const char *nic)
{
    char line[128];
    snprintf(line, sizeof line, "rdma resource show qp link %s | grep -c 'type RC'", nic);
    FILE *output = popen(line, "re"); // NOLINT(cert-env33-c): the command is our own
    TRUE(output && fgets(line, sizeof line, output));
    pclose(output);
    return strtol(line, NULL, 10);
}

Test(rails, a_link_on_the_nearest_nic_stays)
{
    muster_worker *worker = connect_with_nics("rail");
    bool on_rail0 = is_on_rail0(worker);
    const char *nic = on_rail0 ? "rail0" : "rail1";
    push_beside(worker, nic, nic, "dmabuf");
    EQUAL(stats_of(worker).reconnects, 0);
    EQUAL(queue_pairs_on("rail1/1"), !on_rail0);
    stop();
}

Test(rails, a_link_moves_to_the_nearest_nic)
{
    muster_worker *worker = connect_with_nics("rail");
    bool on_rail0 = is_on_rail0(worker);
    const char *other = on_rail0 ? "rail1" : "rail0";
    push_beside(worker, other, other, "dmabuf");
    EQUAL(queue_pairs_on("rail1/1"), on_rail0);
    stop();
}

Test(rails, if_the_nearest_nic_reaches_nothing_a_far_one_sends_from_the_host)
{
    muster_worker *worker = connect_with_nics("rail0,rxe0");
    push_beside(worker, "rxe0", "rail0", "pinned");
    CONTAINS(stats_of(worker).gpu_notes, "rail0 is across the CPU's host bridge (PHB)");
    stop();
}
